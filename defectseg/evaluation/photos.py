"""Counts kept photo by photo, for what a split's sum cannot tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int64

from defectseg.evaluation.metrics import ratio


@dataclass(frozen=True)
class PhotoCounts:
    name: str
    counts: Int64[np.ndarray, "3 k"]
    """For each class: the pixels that are right, those that are true, and those predicted."""

    @classmethod
    def of(cls, name: str, confusion: Int64[np.ndarray, "k k"]) -> "PhotoCounts":
        return cls(name, np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)]))

    @property
    def wrong(self) -> int:
        return int(self.counts[1].sum() - self.counts[0].sum())


@dataclass(frozen=True)
class FalseAlarms:
    defect_free_images: int
    flagged_images: int
    """Those of them in which even one labelled pixel is predicted as a defect."""
    rate: float | None
    pixel_rate: float | None
    """The share of their pixels that is predicted as a defect."""


def false_alarms(photos: Sequence[PhotoCounts]) -> FalseAlarms:
    sound = [photo for photo in photos if photo.counts[1, 0] and not photo.counts[1, 1:].any()]
    flagged = sum(photo.wrong > 0 for photo in sound)
    pixels = sum(int(photo.counts[1, 0]) for photo in sound)
    wrong = sum(photo.wrong for photo in sound)
    return FalseAlarms(len(sound), flagged, ratio(flagged, len(sound)), ratio(wrong, pixels))
