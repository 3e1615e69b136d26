"""The part of the validation split that is scored after each epoch."""

import collections
import itertools
import logging
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from input_pipeline.config import DataConfig
from input_pipeline.dataset import IGNORE, Example, Split

logger = logging.getLogger(__name__)

# A sample is drawn from photos that hold at least this many times its tiles, where there are any.
_CANDIDATES_PER_TILE = 50
# Tiles are held and scored at the photos' own size, however far the model shrinks them.
_UNSHRUNK_PIXELS = 100e6


class _Tile(NamedTuple):
    photo: int
    top: int
    left: int


class ValidationSample:
    """The whole split where it fits in `pixels`, and otherwise a fixed part of it.

    Without a limit, a few 24-megapixel photos would take longer to score than an epoch to train.
    A purely random part would often lack a rare class, so half of it is chosen class by class.
    """

    def __init__(self, split: Split, data: DataConfig, pixels: float) -> None:
        self._split = split
        # A resized photo is one tile, however large.
        self._side = round(data.image_size / data.scale) if data.fit == "crop" else 2**31
        self._photos, self.is_whole = list(range(len(split))), True
        self._kept: list[Example] = []
        self.sound_weight = 1.0
        """How many times too rare defect-free tiles are in the sample, beside the others."""
        limit = max(int(pixels // data.image_size**2), 1)
        if data.fit == "crop":
            limit = min(limit, max(int(max(pixels, _UNSHRUNK_PIXELS) // self._side**2), 1))
        if data.fit == "resize" and len(split) <= limit:
            return
        random = np.random.default_rng(data.split_seed)
        tiles, by_class = self._survey(random, _CANDIDATES_PER_TILE * limit)
        if len(tiles) <= limit:
            return
        for group in (tiles, *by_class):
            random.shuffle(group)  # type: ignore[arg-type]
        in_turn = dict.fromkeys(t for row in itertools.zip_longest(*by_class) for t in row if t)
        chosen = list(dict.fromkeys([*list(in_turn)[: limit // 2], *tiles]))[:limit]
        self.is_whole, self._photos = False, sorted(tile.photo for tile in chosen)
        damaged = set(itertools.chain(*by_class))
        in_split, in_sample = (
            sum(tile not in damaged for tile in group) / max(len(damaged.intersection(group)), 1)
            for group in (tiles, chosen)
        )
        self.sound_weight = in_split / in_sample if in_sample else 1.0
        if data.fit == "crop":
            self._keep(chosen)
        logger.info(
            "Validating on a fixed sample of the validation split (train.val_megapixels=%g).",
            pixels / 1e6,
        )

    def _survey(
        self, random: np.random.Generator, enough: int
    ) -> tuple[list[_Tile], list[list[_Tile]]]:
        """The tiles of photos in random order, and those that show each defect class."""
        tiles, by_class, side = [], collections.defaultdict(list), self._side
        for photo in random.permutation(len(self._split)).tolist():
            mask = self._split[photo].mask
            for top, left in itertools.product(*(range(0, n, side) for n in mask.shape)):
                tiles.append(_Tile(photo, top, left))
                counts = np.bincount(mask[top : top + side, left : left + side].ravel())
                for defect in np.flatnonzero(counts[1:IGNORE]):
                    by_class[defect].append(tiles[-1])
            if len(tiles) > enough:
                break
        return tiles, list(by_class.values())

    def _keep(self, tiles: list[_Tile]) -> None:
        """Holds the tiles in memory, so that their large photos are not decoded again."""
        for photo, own in itertools.groupby(sorted(tiles), lambda tile: tile.photo):
            example = self._split[photo]
            for _, top, left in own:
                at = np.s_[top : top + self._side, left : left + self._side]
                self._kept.append(
                    Example(example.name, example.image[at].copy(), example.mask[at].copy())
                )

    def halves(self) -> Int[np.ndarray, " n"]:
        """0 or 1 for each example, and the same for all tiles of a photo."""
        return np.unique(self._photos, return_inverse=True)[1] % 2

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, index: int) -> Example:
        return self._kept[index] if self._kept else self._split[self._photos[index]]
