"""Whether two models differ on the same photos by more than the choice of photos explains.

The unit of evidence is a photo, or a group of related photos, and never a pixel.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int64, Real

Counts = Int64[np.ndarray, "units 3 k"]
"""Right, true and predicted pixels of each class."""

ALPHA = 0.05
RESAMPLES = 9999
MIN_UNITS = 6
"""With fewer, a model that wins on every unit still has a p-value above `ALPHA`."""
_TIE = 1e-12
_CELLS = 1 << 21  # Of the resampling weights that are held at once.


@dataclass(frozen=True)
class Difference:
    first: float
    second: float
    difference: float
    """The first minus the second."""
    interval: tuple[float, float] | None
    """95%, from the paired, studentised bootstrap. None for too few units."""
    p_value: float
    """Two-sided, from swapping the two models' answers unit by unit."""
    significant: bool
    """The interval leaves out zero, and the p-value is at most `ALPHA`."""


def _scores(counts: Real[np.ndarray, "n 3 k"]) -> dict[str, Float[np.ndarray, " n"]]:
    """Those of `metrics.score` under the same names, for thousands of resamples at once."""
    hit, true, predicted = counts.swapaxes(0, 1)

    def mean(part: np.ndarray, whole: np.ndarray, start: int) -> np.ndarray:
        ratios = part / np.maximum(whole, 1)
        return ratios[:, start:].sum(1) / (whole[:, start:] > 0).sum(1)

    with np.errstate(invalid="ignore"):
        return {
            "foreground_f1": mean(2 * hit, true + predicted, 1),
            "foreground_miou": mean(hit, true + predicted - hit, 1),
            "f1": mean(2 * hit, true + predicted, 0),
            "miou": mean(hit, true + predicted - hit, 0),
            "balanced_accuracy": mean(hit, true, 0),
            # Its swap test is McNemar's: the statistic is b - c, summed within each unit.
            "pixel_accuracy": hit.sum(1) / true.sum(1),
        }


def _gaps(first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "scores n"]:
    return np.subtract(list(_scores(first).values()), list(_scores(second).values()))


def _resample(a: np.ndarray, b: np.ndarray, resamples: int) -> tuple[np.ndarray, np.ndarray]:
    """For each score: half the width of its interval, and its differences under random swaps.

    Each bootstrap sample's error is measured in its own standard errors, which come from the
    jackknife. Plain percentiles give too narrow an interval for a few dozen photos.
    """
    random, units = np.random.default_rng(0), len(a)
    observed = _gaps(a.sum(0)[None], b.sum(0)[None])
    influence = _gaps(a.sum(0) - a, b.sum(0) - b) - observed

    def spread(weights: np.ndarray) -> Float[np.ndarray, "scores n"]:
        variance = influence**2 @ weights.T - (influence @ weights.T) ** 2 / units
        return np.sqrt(np.maximum(variance, 0))

    errors, swapped = [], []
    for start in range(0, resamples, chunk := max(_CELLS // units, 1)):
        count = min(chunk, resamples - start)
        weights = random.multinomial(units, np.full(units, 1 / units), count).astype(float)
        drawn = _gaps(np.tensordot(weights, a, 1), np.tensordot(weights, b, 1))
        scale = (spread(np.ones((1, units))) + _TIE) / (spread(weights) + _TIE)
        errors.append(np.abs(drawn - observed) * scale)
        moved = np.tensordot(random.integers(2, size=(count, units)), b - a, 1)
        swapped.append(_gaps(a.sum(0) + moved, b.sum(0) - moved))
    # A sample that leaves a score undefined says nothing about it.
    known = np.nan_to_num(np.hstack(errors), nan=2.0)
    return np.quantile(known, 1 - ALPHA, axis=1), np.hstack(swapped)


def paired_differences(
    first: Counts, second: Counts, resamples: int = RESAMPLES
) -> dict[str, Difference]:
    """By score. One that either model lacks is left out."""
    of_first, of_second = _scores(first.sum(0)[None]), _scores(second.sum(0)[None])
    resampled = _resample(first.astype(float), second.astype(float), resamples)
    differences = {}
    for name, margin, swapped in zip(of_first, *resampled, strict=True):
        a, b = float(of_first[name][0]), float(of_second[name][0])
        if np.isnan(gap := a - b):
            continue
        smaller = int(np.sum(np.abs(swapped) < abs(gap) - _TIE))
        p_value = 1 - smaller / (1 + resamples)
        interval, significant = None, False
        if len(first) >= MIN_UNITS:
            interval = max(gap - float(margin), -1.0), min(gap + float(margin), 1.0)
            significant = p_value <= ALPHA and abs(gap) > float(margin)
        differences[name] = Difference(a, b, gap, interval, p_value, significant)
    return differences
