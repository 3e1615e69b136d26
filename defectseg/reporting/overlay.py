"""A mask drawn over its photo."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8

from input_pipeline.classes import IGNORE

Colours = Sequence[Sequence[int]]

OPACITY = 0.6
# Rows drawn at a time, so that a large photo needs no large temporary arrays.
_BAND = 512


def overlay(
    image: UInt8[np.ndarray, "h w 3"], mask: UInt8[np.ndarray, "h w"], colours: Colours
) -> UInt8[np.ndarray, "h w 3"]:
    """Tints each defect with its class's colour, and hatches unlabelled pixels (255).

    The background, class 0, shows the photo unchanged.
    """
    if image.shape[:2] != mask.shape:
        raise ValueError(f"the photo is {image.shape[:2]} but the mask is {mask.shape}")
    palette = np.asarray(colours, np.float32)
    picture = np.array(image)
    for top in range(0, len(mask), _BAND):
        band, labels = picture[top : top + _BAND], mask[top : top + _BAND]
        y, x = np.divmod(np.flatnonzero(labels), labels.shape[1])
        classes = labels[y, x]
        unlabelled = classes == IGNORE
        tint = palette[np.where(unlabelled, 0, classes)]
        tint[unlabelled] = 255 * ((top + y + x)[unlabelled, None] // 4 % 2)
        band[y, x] = np.rint((1 - OPACITY) * band[y, x] + OPACITY * tint)
    return picture
