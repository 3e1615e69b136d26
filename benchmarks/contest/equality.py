"""Whether two contenders computed the same thing."""

import numpy as np

from benchmarks.contest.case import Answer, Arrays

# Rounding decides a few ReLUs and maxima the other way. At full size, that moves the worst array's
# gradient by 1 or 2 in 100, also between two of PyTorch's own memory layouts.
FLOAT32 = {"probabilities": 5e-4, "loss": 1e-4, "statistics": 1e-3, "gradients": 0.1}
# For fewer digits, or other dropout masks. It catches a broken program, not a subtle fault.
ROUGH = {"probabilities": 5e-2, "loss": 5e-2}


class NotEqual(Exception):
    """A contender computes something else, so its time would mean nothing."""


def _worst(expected: Arrays, actual: Arrays) -> tuple[float, str]:
    """The largest relative error of any one array, and its name."""
    norms = {name: float(np.linalg.norm(array)) for name, array in expected.items()}
    # The gradient of a bias that a BatchNorm cancels is nothing but rounding.
    floor = 1e-3 * float(np.linalg.norm(list(norms.values())))
    errors = {
        name: np.linalg.norm(actual[name] - array) / max(norms[name], floor)
        for name, array in expected.items()
    }
    return max((float(np.nan_to_num(error, nan=np.inf)), name) for name, error in errors.items())


def check(expected: Answer, actual: Answer, limits: dict[str, float], who: str) -> dict[str, float]:
    """The relative error of each kind of result that has a limit."""
    errors = {}
    for kind in sorted(limits.keys() & expected.keys()):
        errors[kind], name = _worst(expected[kind], actual[kind])
        if errors[kind] > limits[kind]:
            raise NotEqual(
                f"{who} differs from ours in float32 by {errors[kind]:.2g} in its "
                f"{f'{kind} {name}'.strip()}. The limit is {limits[kind]:g}."
            )
    return errors
