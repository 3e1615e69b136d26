"""Scores from one confusion matrix, summed over a whole split."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int64, UInt8

_CHUNK = 1 << 22  # bincount widens its input to 8 bytes a pixel.


def confusion_matrix(
    truth: UInt8[np.ndarray, "h w"], prediction: UInt8[np.ndarray, "h w"], num_classes: int
) -> Int64[np.ndarray, "truth prediction"]:
    """Pixel counts. Pixels whose truth is no class (the ignore value) are left out."""
    if truth.shape != prediction.shape:
        raise ValueError(f"The shapes differ: {truth.shape} and {prediction.shape}.")
    counts = np.zeros(256 * num_classes, np.int64)
    true, predicted = truth.ravel(), prediction.ravel()
    for start in range(0, true.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        pairs = true[part].astype(np.uint16) * num_classes + predicted[part]
        counts += np.bincount(pairs, minlength=counts.size)
    return counts.reshape(256, num_classes)[:num_classes]


@dataclass(frozen=True)
class ClassScores:
    """None is n/a: all scores of a class in neither truth nor prediction, and recall of one
    that is only predicted. A class that is present but never predicted has precision 0."""

    pixels: int
    iou: float | None = None
    f1: float | None = None
    """The same as Dice."""
    precision: float | None = None
    recall: float | None = None
    mcc: float | None = None
    """Matthews correlation of this class against the rest."""


@dataclass(frozen=True)
class Scores:
    """Means leave out what is n/a. Those named `foreground_` leave out the background too."""

    classes: dict[str, ClassScores]
    miou: float | None
    f1: float | None
    precision: float | None
    recall: float | None
    foreground_miou: float | None
    foreground_f1: float | None
    foreground_precision: float | None
    foreground_recall: float | None
    pixel_accuracy: float | None
    mpa: float | None
    """CCSN's name for mean recall."""
    balanced_accuracy: float | None
    """FORTRESS's name for mean recall."""
    mean_mcc: float | None
    frequency_weighted_iou: float | None
    """Each class's IoU, weighted by its share of the true pixels."""
    importance_weighted_iou: float | None
    """FORTRESS's FWIoU, `sum(w * intersection) / sum(w * union)`, where the data has weights."""
    confusion: list[list[int]]
    """Rows are the truth, columns the prediction."""


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return ratio(sum(known), len(known))


def _class_scores(hit: int, true: int, predicted: int, total: int) -> ClassScores:
    """On Python's integers: MCC's products overflow 64 bits at 100,000 pixels."""
    if true == predicted == 0:
        return ClassScores(pixels=0)
    spread = math.sqrt(true * predicted * (total - true) * (total - predicted))
    return ClassScores(
        pixels=true,
        iou=hit / (true + predicted - hit),
        f1=2 * hit / (true + predicted),
        precision=ratio(hit, predicted) or 0.0,
        recall=ratio(hit, true),
        mcc=ratio(hit * total - true * predicted, spread) or 0.0,
    )


def score(
    confusion: Int64[np.ndarray, "k k"],
    classes: Sequence[str],
    importance: Sequence[float] | None = None,
) -> Scores:
    hit, true, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    total = int(true.sum())
    rows = [
        _class_scores(int(h), int(t), int(p), total)
        for h, t, p in zip(hit, true, predicted, strict=True)
    ]
    weights = np.zeros(len(rows)) if importance is None else np.asarray(importance, float)
    recall = _mean(row.recall for row in rows)
    return Scores(
        classes=dict(zip(classes, rows, strict=True)),
        miou=_mean(row.iou for row in rows),
        f1=_mean(row.f1 for row in rows),
        precision=_mean(row.precision for row in rows),
        recall=recall,
        foreground_miou=_mean(row.iou for row in rows[1:]),
        foreground_f1=_mean(row.f1 for row in rows[1:]),
        foreground_precision=_mean(row.precision for row in rows[1:]),
        foreground_recall=_mean(row.recall for row in rows[1:]),
        pixel_accuracy=ratio(int(hit.sum()), total),
        mpa=recall,
        balanced_accuracy=recall,
        mean_mcc=_mean(row.mcc for row in rows),
        frequency_weighted_iou=ratio(sum(row.pixels * (row.iou or 0) for row in rows), total),
        importance_weighted_iou=ratio(
            float(weights @ hit), float(weights @ (true + predicted - hit))
        ),
        confusion=confusion.tolist(),
    )
