"""The one photo decoder, for training and prediction alike."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image

from input_pipeline.errors import UserError

MAX_PIXELS = 600_000_000
PHOTO_SUFFIXES = frozenset({".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})

Photo = UInt8[np.ndarray, "h w 3"]
Opaque = Bool[np.ndarray, "h w"]

_STRIP_PIXELS = 4_000_000
_STRAY = frozenset({"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"})

# Pillow's own guard would refuse an ordinary orthophoto.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def read_photo(path: str | Path) -> Photo:
    """The photo as upright 8-bit RGB."""
    return read_photo_with_alpha(path)[0]


def read_photo_with_alpha(path: str | Path) -> tuple[Photo, Opaque | None]:
    """The upright photo, and which pixels are not wholly transparent (None when all are)."""
    with open_image(path) as image:
        return to_photo(image)


def to_photo(image: np.ndarray | Image.Image) -> tuple[Photo, Opaque | None]:
    """`read_photo_with_alpha` for a PIL image, or a grey, RGB or RGBA array, channels last.

    Integers are 8-bit, or 16-bit by their type or range. Floats are 0 to 1, or else 0 to 255.
    """
    pixels = _decode(image) if isinstance(image, Image.Image) else np.asarray(image)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise UserError(
            f"A photo must have shape (height, width) or (height, width, 1 to 4), "
            f"not {pixels.shape}."
        )
    pixels = _to_8_bits(pixels)
    channels = pixels.shape[2]
    rgb = pixels[..., :3] if channels > 2 else np.repeat(pixels[..., :1], 3, axis=2)
    opaque = pixels[..., -1] > 0 if channels in (2, 4) else None
    # An alpha channel that is zero throughout is one that its writer never filled.
    if opaque is not None and (opaque.all() or not opaque.any()):
        opaque = None
    return np.ascontiguousarray(rgb), opaque


def find_files(folder: str | Path) -> list[str]:
    """Sorted relative POSIX names of the files under a folder, without hidden and system files."""
    names: list[str] = []

    def visit(directory: str, prefix: str, parents: frozenset[str]) -> None:
        real = os.path.realpath(directory)
        if real in parents:  # a link that leads back up
            return
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _STRAY:
                    continue
                if entry.is_dir():
                    visit(entry.path, f"{prefix}{entry.name}/", parents | {real})
                else:
                    names.append(prefix + entry.name)

    visit(str(folder), "", frozenset())
    return sorted(names)


@contextmanager
def open_image(file: str | Path | IO[bytes], name: str = "") -> Iterator[Image.Image]:
    """Opens an image lazily. Any failure to decode it inside the block names the file."""
    name = name or str(file)
    too_large = f"{name} has more than {MAX_PIXELS // 10**6} megapixels. Cut it into parts."
    try:
        # Other formats, such as PostScript under a photo's name, would run outside programs.
        with Image.open(file, formats=("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise UserError(too_large) from None
    except FileNotFoundError:
        raise UserError(f"{name} does not exist.") from None
    except Image.UnidentifiedImageError:
        raise UserError(
            f"{name} is not a JPEG, PNG, TIFF, BMP or WebP image. Replace or remove it."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise UserError(f"{name} cannot be read ({error}). Replace or remove it.") from None


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8, that the image's pixels still need."""
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    """(width, height) as shown."""
    return image.size[::-1] if orientation_of(image) > 4 else image.size


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view of stored pixels as the EXIF orientation says to show them."""
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    return pixels.swapaxes(0, 1) if orientation > 4 else pixels


def _decode(image: Image.Image) -> np.ndarray:
    image.load()
    orientation = orientation_of(image)
    if image.mode.startswith(("I", "F")):
        deep = np.asarray(image)
        return turn_upright(deep.astype(np.uint16) if image.mode == "I" else deep, orientation)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    width, height = image.size
    upright = np.empty(
        (*((width, height) if orientation > 4 else (height, width)), len(mode)), np.uint8
    )
    stored = turn_upright(upright, {6: 8, 8: 6}.get(orientation, orientation))
    # Strip by strip, since converting, exporting and turning would each copy the whole photo.
    rows = max(1, _STRIP_PIXELS // max(width, 1))
    for top in range(0, height, rows):
        strip = image if rows >= height else image.crop((0, top, width, min(top + rows, height)))
        stored[top : top + rows] = np.asarray(strip if strip.mode == mode else strip.convert(mode))
    return upright


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    kind = pixels.dtype.kind
    if kind not in "buif":
        raise UserError(f"A photo must hold numbers, not {pixels.dtype}.")
    low, high = float(pixels.min()), float(pixels.max())
    # Resampling overshoots a little, which is no change of range.
    if not (low >= -0.25 and high <= (300 if kind == "f" else 65535)):
        raise UserError(
            f"A photo's values run from {low:g} to {high:g}. Give 0 to 255, or floats from 0 to 1."
        )
    if kind in "ui" and (high > 255 or (kind == "u" and pixels.dtype.itemsize == 2)):
        return (pixels >> 8).astype(np.uint8)
    gain = 255 if kind in "bf" and high <= 1.25 else 1
    return np.clip(pixels.astype(np.float32) * gain + 0.5, 0, 255).astype(np.uint8)
