"""Chooses a recipe's `auto` settings from the training split, the devices and the budget."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from defectseg.adaptive import get_field, open_fields, set_field
from defectseg.config import Config
from defectseg.inference.saved_model import read_model
from defectseg.run_folder import RunFolder
from defectseg.serialisation import config_from_plain, to_plain
from input_pipeline.batches import PHOTO_MEMORY
from input_pipeline.dataset import Dataset
from input_pipeline.inspection import cores
from input_pipeline.statistics import Statistics, statistics_of

logger = logging.getLogger(__name__)

_SHRINK_FACTORS = (1, 1.5, 2, 3, 4, 6, 8, 12, 16)
# Shrinking gives the network more context and more defects for its time. It stops where the
# thinnest class would be narrower than this, on a CPU and on an accelerator, or a photo smaller.
_LEAST_WIDTH, _LEAST_WIDTH_WITH_TIME, _LEAST_SIDE = 3.0, 6.0, 240
_THIN = 12.0
# Below this, more steps of a half-width network beat fewer of the whole one.
_SHORT_CORE_MINUTES = 120


@dataclass(frozen=True)
class Hardware:
    accelerators: int
    cores: int

    @classmethod
    def present(cls) -> "Hardware":
        import jax

        return cls(jax.device_count() * (jax.default_backend() != "cpu"), cores())


class Choice(NamedTuple):
    path: str
    value: Any
    reason: str


def adapted(
    config: Config, dataset: Dataset, folder: RunFolder | None = None, on: Hardware | None = None
) -> Config:
    """A copy with nothing left open. A run that `folder` has begun keeps what it began with."""
    result, wanted = config_from_plain(to_plain(config)), set(open_fields(config))
    if wanted and folder and folder.description.exists() and folder.has_progress():
        begun = folder.config()
        for path in wanted:
            if not path.startswith("model.") or begun.model.name == config.model.name:
                set_field(result, path, get_field(begun, path))
    elif wanted:
        found = statistics_of(dataset.splits["train"])
        # Each rule sees what the earlier ones chose, and what the user set.
        for path, value, reason in _choices(result, wanted, found, on or Hardware.present()):
            if path in wanted:
                set_field(result, path, value)
                logger.info("Chose %s=%s: %s.", path, _as_flag(value), reason)
    return result


def _as_flag(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _choices(config: Config, wanted: set[str], found: Statistics, on: Hardware) -> Iterator[Choice]:
    data = config.data
    if data.fit == "crop":
        yield _scale(config, found, on)
        own_size = "data.image_size" not in wanted
        if (side := round(found.side * data.scale)) <= data.image_size - 32:
            yield Choice("data.image_size", 32 * math.ceil(side / 32), f"photos are {side} px")
        if on.accelerators or own_size:
            yield Choice("data.crop_size", data.image_size, "whole tiles")
        else:
            widest = max(found.widths.values(), default=0) * data.scale
            reason = f"a CPU needs small steps, and the widest class is {widest:.0f} px"
            yield Choice("data.crop_size", 96 if widest <= _THIN else 128, reason)
    yield _balance(config, found)

    if on.accelerators:
        yield Choice("train.batch_size", 16 * on.accelerators, "16 for each accelerator")
    elif (minutes := config.train.max_minutes) and minutes * on.cores < _SHORT_CORE_MINUTES:
        for path in sorted(p for p in wanted if p.startswith("model.") and p.endswith("widths")):
            halved = tuple(width // 2 for width in get_field(config, path))
            yield Choice(path, halved, f"half width, for {minutes:g} minutes on {on.cores} cores")


def _scale(config: Config, found: Statistics, on: Hardware) -> Choice:
    if config.distil.teacher:
        return Choice("data.scale", read_model(Path(config.distil.teacher)).card.scale, "teacher's")
    least = _LEAST_WIDTH_WITH_TIME if on.accelerators else _LEAST_WIDTH
    thinnest = min(found.widths.values(), default=0)
    limit = max(min(thinnest / least, found.side / _LEAST_SIDE), 1)
    factor = max(factor for factor in _SHRINK_FACTORS if factor <= limit)
    reason = f"photos are {found.side} px, and the thinnest class is {thinnest:.1f} px wide"
    return Choice("data.scale", round(1 / factor, 4), reason)


def _balance(config: Config, found: Statistics) -> Choice:
    side = found.side * config.data.scale if config.data.fit == "crop" else config.data.image_size
    # Four bytes a pixel, on photos half again as long as wide.
    if 6 * side**2 * found.photos > PHOTO_MEMORY:
        return Choice("data.balance", 0.0, "the photos are too many to keep in memory")
    classes = len(found.widths)
    reason = f"{classes} defect classes, and {found.sound_share:.0%} of the photos show none"
    return Choice("data.balance", 0.7 if classes > 1 or found.sound_share > 0.2 else 0.0, reason)
