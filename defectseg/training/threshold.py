"""Chooses decision thresholds on validation photos, in one pass over them."""

import numpy as np
from jaxtyping import Float, Float32, Int64, UInt8

THRESHOLDS = np.arange(1, 20) / 20
# Of F1. A smaller gain is not worth a step further from one half.
_WORTHWHILE = 0.005
_ROWS = 256


def confusions(
    truth: UInt8[np.ndarray, "h w"], probabilities: Float32[np.ndarray, "h w k"]
) -> Int64[np.ndarray, "thresholds truth prediction"]:
    """The confusion matrix at each of `THRESHOLDS`. Ignored pixels are left out."""
    k, bins = probabilities.shape[-1], len(THRESHOLDS) + 1
    counts = np.zeros(bins * k * k, np.int64)
    for top in range(0, len(truth), _ROWS):
        true = truth[top : top + _ROWS]
        p = probabilities[top : top + _ROWS][true < k]
        best = p[:, 1:].max(1)
        passed = np.searchsorted(THRESHOLDS, best / (best + p[:, 0]))
        cells = (passed * k + true[true < k]) * k + p[:, 1:].argmax(1) + 1
        counts += np.bincount(cells, minlength=counts.size)
    rejected = counts.reshape(bins, k, k).cumsum(0)
    result = rejected[-1] - rejected[:-1]
    result[:, :, 0] = rejected[:-1].sum(2)
    return result


def _merit(matrices: Float[np.ndarray, "*n k k"]) -> Float[np.ndarray, "*n k"]:
    """Each class's F1, plus that of all other pixels taken as one class.

    By its own F1 alone, a class that is not yet learned does best by covering the whole photo.
    """
    hits, total = matrices.diagonal(0, -2, -1), matrices.sum((-2, -1))[..., None]
    errors = matrices.sum(-2) + matrices.sum(-1) - 2 * hits
    own, rest = (2 * n / np.maximum(2 * n + errors, 1) for n in (hits, total - hits - errors))
    return own + rest


def choose(halves: Float[np.ndarray, "2 thresholds k k"], reach: float) -> tuple[float, ...]:
    """For each defect class, the threshold within `reach` of 0.5 that has the most merit.

    One or two photos can hold most of a class's pixels, so a threshold must beat 0.5 on each
    half of the photos.
    """
    distance = np.abs(THRESHOLDS - 0.5).round(6)
    tried = [i for i in np.argsort(distance, kind="stable") if distance[i] <= reach]
    by_half, merit = _merit(halves[:, tried]), _merit(halves[:, tried].sum(0))
    merit = np.where((by_half > by_half[:, :1]).all(0), merit, merit[0])
    nearest = np.argmax(merit >= merit.max(0) - _WORTHWHILE, axis=0)
    return tuple(THRESHOLDS[tried][nearest[1:]].tolist())


def confusion_at(
    matrices: Int64[np.ndarray, "thresholds k k"], thresholds: tuple[float, ...]
) -> Int64[np.ndarray, "k k"]:
    """The confusion matrix with each defect class at its own threshold."""
    found = matrices[np.searchsorted(THRESHOLDS, thresholds), :, range(1, matrices.shape[1])].T
    return np.column_stack([matrices[0].sum(1) - found.sum(1), found])
