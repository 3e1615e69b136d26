"""Whether two models differ on the same photos by more than the choice of photos explains.

The unit of evidence is a photo, or a group of related photos, and never a pixel.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int64
from scipy import stats

Counts = Int64[np.ndarray, "units 3 k"]
"""Right, true and predicted pixels of each class."""

ALPHA = 0.05
RESAMPLES = 9999
MIN_UNITS = 6
"""With fewer, a model that wins on every unit still has a p-value above `ALPHA`."""
_CELLS = 1 << 21  # Of the resampling weights that are held at once.


@dataclass(frozen=True)
class Difference:
    first: float
    second: float
    difference: float
    """The first minus the second."""
    interval: tuple[float, float] | None
    """95%, from the paired bootstrap. None for too few units."""
    p_value: float
    """Two-sided, from swapping the two models' answers unit by unit."""
    significant: bool
    """The interval leaves out zero, and the p-value is at most `ALPHA`."""


def _scores(counts: Float[np.ndarray, "n 3 k"]) -> dict[str, Float[np.ndarray, " n"]]:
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


def _resample(first: Counts, second: Counts, resamples: int) -> tuple[np.ndarray, np.ndarray]:
    """The differences under the bootstrap, and under random swaps."""
    random, units = np.random.default_rng(0), len(first)
    a, b = first.astype(float), second.astype(float)
    drawn, swapped = [], []
    for start in range(0, resamples, chunk := max(_CELLS // units, 1)):
        count = min(chunk, resamples - start)
        weights = random.multinomial(units, np.full(units, 1 / units), count)
        drawn.append(_gaps(np.tensordot(weights, a, 1), np.tensordot(weights, b, 1)))
        moved = np.tensordot(random.integers(2, size=(count, units)), b - a, 1)
        swapped.append(_gaps(a.sum(0) + moved, b.sum(0) - moved))
    return np.hstack(drawn), np.hstack(swapped)


def paired_differences(
    first: Counts, second: Counts, resamples: int = RESAMPLES
) -> dict[str, Difference]:
    """By score. One that either model lacks is left out."""
    units = len(first)
    of_first, of_second = _scores(first.sum(0)[None]), _scores(second.sum(0)[None])
    tail = None
    if units >= MIN_UNITS:
        # Plain percentiles are too narrow for few units, as z is beside t (the expanded interval).
        widened = stats.t.ppf(ALPHA / 2, units - 1) * np.sqrt(units / (units - 1))
        tail = stats.norm.cdf(widened)
    differences = {}
    for name, drawn, swapped in zip(of_first, *_resample(first, second, resamples), strict=True):
        a, b = float(of_first[name][0]), float(of_second[name][0])
        if np.isnan(a - b):
            continue
        # A swap that leaves no score counts against the difference.
        p_value = (1 + int(np.sum(~(np.abs(swapped) < abs(a - b) - 1e-12)))) / (1 + resamples)
        interval, significant = None, False
        if tail is not None:
            low, high = np.nanquantile(drawn, [tail, 1 - tail]).tolist()
            interval, significant = (low, high), p_value <= ALPHA and not low <= 0 <= high
        differences[name] = Difference(a, b, a - b, interval, p_value, significant)
    return differences
