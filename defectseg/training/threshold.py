"""Chooses the decision threshold on validation photos, in one pass over them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float32, Int64, UInt8

from defectseg.evaluation.metrics import Scores, score

THRESHOLDS = np.arange(1, 20) / 20
# Of foreground F1. A smaller gain is not worth a step further from one half.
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


def choose(
    matrices: Int64[np.ndarray, "thresholds k k"], classes: Sequence[str], reach: float
) -> tuple[float, Scores]:
    """The threshold within `reach` of one half that has the best foreground F1, and its scores."""
    distance = np.abs(THRESHOLDS - 0.5).round(6)
    tried = [i for i in np.argsort(distance, kind="stable") if distance[i] <= reach]
    scores = [score(matrices[i], classes) for i in tried]
    f1 = np.array([s.foreground_f1 or 0.0 for s in scores])
    nearest = int(np.argmax(f1 >= f1.max() - _WORTHWHILE))
    return float(THRESHOLDS[tried[nearest]]), scores[nearest]
