"""The key to an overlay's colours, drawn into a corner of it."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw, ImageFont


def draw_legend(
    picture: UInt8[np.ndarray, "h w 3"],
    colours: Mapping[str, Sequence[int]],
    avoid: UInt8[np.ndarray, "h w"] | None = None,
) -> None:
    """Draws in place: at the top left, or in the corner where the mask `avoid` is emptiest."""
    if not colours:
        return
    height, width = picture.shape[:2]
    entries = tuple((name, tuple(colour)) for name, colour in colours.items())
    legend = _render(entries, size=min(max(10, min(height, width) // 45), 200))[:height, :width]
    rows, columns = legend.shape[:2]
    corners = [
        np.s_[top : top + rows, left : left + columns]
        for top in (0, height - rows)
        for left in (0, width - columns)
    ]
    corner = min(
        corners, key=lambda window: 0 if avoid is None else avoid[window].astype(bool).sum()
    )
    opacity = legend[..., 3:] / np.float32(255)
    picture[corner] = np.rint(picture[corner] * (1 - opacity) + legend[..., :3] * opacity)


def _render(
    entries: tuple[tuple[str, tuple[int, ...]], ...], size: int
) -> UInt8[np.ndarray, "rows columns 4"]:
    font = ImageFont.truetype(_font_file(), size)
    names = [" ".join(name.split()) for name, _ in entries]
    margin, line = size // 2, size * 3 // 2
    width = 3 * margin + size + round(max(map(font.getlength, names)))
    legend = Image.new("RGBA", (width, margin + line * len(names)), (20, 24, 30, 190))
    draw = ImageDraw.Draw(legend)
    for row, (name, (_, colour)) in enumerate(zip(names, entries, strict=True)):
        top = margin + row * line
        draw.rectangle((margin, top, margin + size, top + size), fill=colour)
        draw.text((2 * margin + size, top + size / 2), name, "white", font, anchor="lm")
    return np.asarray(legend)


@cache
def _font_file() -> Path:
    """Matplotlib's font, found without its slow import. Pillow's own has no accented letters."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
