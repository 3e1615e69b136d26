"""The part of the validation split that is scored after each epoch."""

import logging

import numpy as np

from input_pipeline.config import DataConfig
from input_pipeline.dataset import Example, Split

logger = logging.getLogger(__name__)


class ValidationSample:
    """The whole split where it fits in `pixels`, and otherwise a fixed random part of it.

    Without a limit, a few 24-megapixel photos would take longer to score than an epoch to train.
    """

    def __init__(self, split: Split, data: DataConfig, pixels: float) -> None:
        self._split, self._size = split, data.image_size
        self._random = np.random.default_rng(data.split_seed)
        tiles = max(int(pixels // self._size**2), 1)
        self._indices = np.sort(self._random.permutation(len(split))[:tiles]).tolist()
        self.is_whole = len(self._indices) == len(split)
        # Crops are kept, so that a large photo is decoded once. Resized photos are scored whole.
        self._kept: list[Example] | None = None
        if data.fit == "crop":
            share = tiles // len(self._indices)
            self._kept = [part for i in self._indices for part in self._windows(split[i], share)]
        if not self.is_whole:
            logger.info(
                "Validating on a fixed sample of the validation split (train.val_megapixels=%g).",
                pixels / 1e6,
            )

    def _windows(self, example: Example, share: int) -> list[Example]:
        """The photo, or `share` of the cells of a grid over it."""
        (h, w), size = example.mask.shape, self._size
        corners = [(y, x) for y in range(0, h, size) for x in range(0, w, size)]
        if len(corners) <= share:
            return [example]
        self.is_whole = False
        windows = [
            np.s_[y : y + size, x : x + size]
            for y, x in self._random.choice(corners, share, replace=False)
        ]
        return [
            Example(example.name, example.image[at].copy(), example.mask[at].copy())
            for at in windows
        ]

    def __len__(self) -> int:
        return len(self._indices if self._kept is None else self._kept)

    def __getitem__(self, index: int) -> Example:
        return self._split[self._indices[index]] if self._kept is None else self._kept[index]
