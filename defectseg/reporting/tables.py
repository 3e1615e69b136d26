"""Scores and costs as text for a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

if TYPE_CHECKING:
    from defectseg.evaluation.protocol import Evaluation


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
