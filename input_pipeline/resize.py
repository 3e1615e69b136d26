"""Resizing that keeps thin cracks."""

import cv2
import numpy as np
from jaxtyping import Int, UInt8

from input_pipeline.classes import IGNORE


def resize_photo(
    image: UInt8[np.ndarray, "h w 3"], size: int | tuple[int, int]
) -> UInt8[np.ndarray, "H W 3"]:
    """The whole photo at `size`, a square's side or (height, width). Shrinking averages areas."""
    height, width = (size, size) if isinstance(size, int) else size
    # Two steps, since OpenCV averages areas only when neither side grows.
    shrunk = (min(width, image.shape[1]), min(height, image.shape[0]))
    if shrunk != image.shape[1::-1]:
        image = cv2.resize(image, shrunk, interpolation=cv2.INTER_AREA)
    if shrunk != (width, height):
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return image


def resize_mask(
    mask: UInt8[np.ndarray, "h w"], size: int | tuple[int, int]
) -> UInt8[np.ndarray, "H W"]:
    """Each pixel takes the class that covers most of it, and thinner defects stay as lines."""
    height, width = (size, size) if isinstance(size, int) else size
    if mask.shape == (height, width):
        return mask
    factor = max(mask.shape[0] / height, mask.shape[1] / width)
    resized = np.zeros((height, width), np.uint8)
    lines = np.zeros_like(resized)
    most = np.zeros((height, width), np.uint16)
    for value in np.flatnonzero(count_values(mask)):
        cover = resize_photo((mask == value) * np.uint16(65535), (height, width))
        resized[cover > most] = value
        np.maximum(most, cover, out=most)
        if factor > 1 and value not in (0, IGNORE):
            # A one-pixel line covers 1 / factor of a cell, or half that of each of two cells.
            # Beside a mostly covered cell, such a share is only the rim of a wide defect.
            beside_wide = cv2.dilate(cover, np.ones((3, 3), np.uint8)) > 0.75 * 65535
            lines[(cover >= 0.45 * 65535 / factor) & ~beside_wide] = value
    return np.where(resized == 0, lines, resized)


def count_values(mask: UInt8[np.ndarray, "h w"]) -> Int[np.ndarray, "256"]:
    """Pixels by value."""
    counts = np.zeros(256, np.int64)
    # OpenCV is several times faster than bincount, but its float32 is exact only to 2**24.
    rows = max(1, 2**24 // mask.shape[1])
    for top in range(0, len(mask), rows):
        part = cv2.calcHist([mask[top : top + rows]], [0], None, [256], [0, 256])
        counts += part.ravel().astype(np.int64)
    return counts
