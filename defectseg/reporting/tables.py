"""Scores and costs as text for a terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

if TYPE_CHECKING:
    from defectseg.evaluation.comparison import Comparison
    from defectseg.evaluation.protocol import Evaluation


_CRACK_SCORES = {
    "tolerant_precision": "tolerant precision",
    "tolerant_recall": "tolerant recall",
    "tolerant_f1": "tolerant F1",
    "centreline_iou": "centreline IoU",
    "cldice": "clDice",
    "tuned_ods": "ODS (tuned on this split)",
    "tuned_ods_threshold": "ODS threshold",
    "tuned_ois": "OIS (tuned on each photo)",
}
_COMPARED_SCORES = {
    "foreground_f1": "F1 without background",
    "foreground_miou": "mIoU without background",
    "f1": "F1 with background",
    "miou": "mIoU with background",
    "balanced_accuracy": "mPA (balanced accuracy)",
    "pixel_accuracy": "pixel accuracy (McNemar)",
}


def _table(rows: Sequence[Sequence[Any]], headers: Sequence[str] = ()) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, int):
            return f"{value:,}"
        return "n/a" if value is None else f"{value:.4f}" if isinstance(value, float) else value

    return tabulate(
        [list(map(cell, row)) for row in rows],
        headers,
        tablefmt="simple" if headers else "plain",
        disable_numparse=True,
        colalign=("left", *["right"] * (len(rows[0]) - 1)),
    )


def score_table(evaluation: "Evaluation") -> str:
    s = evaluation.scores
    rows: list[list[Any]] = [
        [name, c.iou, c.f1, c.precision, c.recall, c.pixels] for name, c in s.classes.items()
    ]
    foreground = [s.foreground_miou, s.foreground_f1, s.foreground_precision, s.foreground_recall]
    rows += [
        ["mean without background", *foreground, ""],
        ["mean with background", s.miou, s.f1, s.precision, s.recall, ""],
    ]
    overall = [
        ("pixel accuracy", s.pixel_accuracy),
        ("mPA (balanced accuracy)", s.mpa),
        ("mean MCC", s.mean_mcc),
        ("frequency-weighted IoU", s.frequency_weighted_iou),
        ("importance-weighted IoU", s.importance_weighted_iou),
    ]
    return "\n\n".join(
        [
            f"Scores on {evaluation.split} of {evaluation.data} ({evaluation.images} images),\n"
            f"{evaluation.protocol}.",
            _table(rows, ["class", "IoU", "F1", "precision", "recall", "true pixels"]),
            _table(overall),
            *_crack_parts(evaluation),
        ]
    )


def _crack_parts(evaluation: "Evaluation") -> Iterator[str]:
    if cracks := evaluation.cracks:
        rows = [
            [title, *(getattr(scores, key) for scores in cracks.values())]
            for key, title in _CRACK_SCORES.items()
        ]
        yield _table(rows, ["crack scores", *cracks])
        yield f"The {evaluation.crack_protocol}.".replace("; ", ";\n")
    if (alarms := evaluation.false_alarms) and alarms.defect_free_images:
        yield (
            f"False alarms: a defect is predicted in {alarms.flagged_images} of "
            f"{alarms.defect_free_images} defect-free photos ({alarms.rate:.1%}), on "
            f"{alarms.pixel_rate:.3%} of their pixels."
        )
    elif alarms:
        yield "False alarms: n/a, since no photo is defect-free."


def comparison_table(comparison: "Comparison") -> str:
    rows = [
        [
            _COMPARED_SCORES[name],
            gap.first,
            gap.second,
            f"{gap.difference:+.4f}",
            "{:+.4f} to {:+.4f}".format(*gap.interval) if gap.interval else None,
            gap.p_value,
            "beyond noise" if gap.significant else "within noise" if gap.interval else None,
        ]
        for name, gap in comparison.differences.items()
    ]
    return "\n\n".join(
        [
            f"A: {comparison.first} ({comparison.protocols[0]})\n"
            f"B: {comparison.second} ({comparison.protocols[1]})\n"
            f"On {comparison.split} of {comparison.data}: {comparison.images} images in "
            f"{comparison.groups} unrelated groups, which are the units of evidence.",
            _table(rows, ["", "A", "B", "A - B", "95% interval", "p", ""]),
            f"{comparison.verdict}\nThis compares two trained models. To compare recipes, whose "
            "scores also vary by seed, run a sweep.",
        ]
    )


def cost_table(summary: dict[str, Any]) -> str:
    ours = f"{summary['model']}, {summary['classes']} classes"
    rows = [[ours, summary["size"], summary["parameters"], f"{summary['macs'] / 1e9:.2f} G"]]
    rows += [
        [
            f"paper: {p['source']}",
            p["image_size"],
            f"{p['parameters_m']:.2f} M",
            f"{p['macs_g']:.2f} G",
        ]
        for p in summary["paper"]
    ]
    parts = [_table(rows, ["", "size", "parameters", "multiply-adds"])]
    if summary["paper"]:
        parts.append("The papers' counts come from another tool; docs/models.md explains the gaps.")
    for name, value in summary["details"].items():
        parts.append("\n  ".join([f"{name}:", *(value or ["none"])]))
    return "\n\n".join(parts)
