"""Whether an exported model computes what the saved one does."""

import cv2
import numpy as np
from jaxtyping import UInt8

from defectseg.inference.predictor import Forward
from input_pipeline.errors import UserError

TOLERANCE = 0.005
"""On the logarithm of a probability, where a confident model's errors still show."""
# Unpooling (SegNet) jumps where rounding breaks a tie, so a few values may differ at will. This
# share is under one row of a 512-pixel tile, so a fault at an edge is not among them.
_SHARE_EXCUSED = 0.001


def trial_tiles(size: int) -> UInt8[np.ndarray, "5 s s 3"]:
    """Coloured noise of five grain sizes, with dark lines. They need no data."""
    random, tiles = np.random.default_rng(0), []
    for grain in (1, 2, 4, 16, 64):
        coarse = random.uniform(60, 230, (size // grain + 2, size // grain + 2, 3))
        tile = cv2.resize(coarse, (size, size))
        cv2.polylines(tile, [random.integers(size, size=(4, 2))], False, (25, 25, 25), 3)
        tiles.append(tile + random.uniform(-20, 20, tile.shape))
    return np.array(tiles, np.uint8)


def check_parity(saved: Forward, exported: Forward, size: int) -> float:
    """Returns the largest difference between two probabilities."""
    tiles = trial_tiles(size)[:, None]
    expected, found = (np.concatenate([f(tile) for tile in tiles]) for f in (saved, exported))
    if not np.isfinite(expected).all():
        raise UserError("The model's output is NaN: its training diverged. Train it again.")
    errors = np.abs(np.log((found + 1e-20) / (expected + 1e-20))).reshape(len(tiles), -1)
    error = np.median(np.quantile(errors, 1 - _SHARE_EXCUSED, axis=1))
    if not error <= TOLERANCE:
        raise UserError(
            f"The exported model's log-probabilities differ from the saved model's by {error:.2g}, "
            f"and {TOLERANCE} is allowed. Nothing was written."
        )
    return float(np.abs(found - expected).max())
