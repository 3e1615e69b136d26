"""The rows of the results table: which contender trains on which data, and for how long."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PEER = "smp_unet_resnet18"

DATA = {
    "deepcrack": None,
    "crackforest": "fortress_crackforest",
    "magnetic_tile": "fortress_magnetic_tile",
    "mdmcs": None,
}
"""Each set, with the recipe whose splits all its contenders get. None is the default splits."""

_SPLIT_FIELDS = ("name", "val_fraction", "test_fraction", "split_seed")
_LONGEST_NAME = 120


@dataclass(frozen=True)
class Row:
    data: str
    contender: str
    """`PEER`, or a bundled recipe."""
    minutes: float
    seeds: tuple[int, ...] = (0,)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """As for `load_config`. A value that is a `Row` stands for that row's run folder."""

    @property
    def label(self) -> str:
        changes = (
            f"{path}={f'{v.label} ({v.minutes:g} min)' if isinstance(v, Row) else v}"
            for path, v in self.overrides.items()
        )
        return ", ".join([self.contender, *changes])

    @property
    def name(self) -> str:
        """Holds all but the seeds, so that an edited row is never given an old row's result."""
        label = re.sub(r"[^\w.,=-]+", "_", self.label.replace(", ", ",")).strip("_")
        if len(label) > _LONGEST_NAME:
            label = f"{label[:_LONGEST_NAME]}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"
        return f"{self.data}/{label}/{self.minutes:g}min"


_TILE_TEACHER = Row("magnetic_tile", "fortress_pretrained", 10)

ROWS = (
    Row("deepcrack", PEER, 10),
    Row("deepcrack", "fortress_custom", 10, seeds=(0, 1, 2)),
    Row("deepcrack", "fortress_custom", 2),
    Row("deepcrack", "fortress_pretrained", 10),
    Row("deepcrack", "ccsn_custom", 10),
    Row("deepcrack", "fortress_custom", 10, overrides={"model": "unet"}),
    Row("crackforest", PEER, 10),
    Row("crackforest", "fortress_pretrained", 10),
    Row("magnetic_tile", PEER, 10),
    _TILE_TEACHER,
    Row("magnetic_tile", "fortress_custom", 10),
    Row("magnetic_tile", "fortress_custom", 10, overrides={"data.injection.enabled": True}),
    Row("magnetic_tile", "fortress_custom", 10, overrides={"distil.teacher": _TILE_TEACHER}),
    Row("mdmcs", PEER, 10),
    Row("mdmcs", "fortress_pretrained", 10),
    Row("mdmcs", "fortress_custom", 10),
)


def split_settings(data: str) -> dict[str, Any]:
    """The fields of `DataConfig` that decide a set's splits."""
    from defectseg import DataConfig, load_config

    config = load_config(recipe).data if (recipe := DATA[data]) else DataConfig()
    return {name: getattr(config, name) for name in _SPLIT_FIELDS}


@dataclass(frozen=True)
class Job:
    """One seed of a row, and its files."""

    row: Row
    seed: int
    workdir: Path

    @property
    def name(self) -> str:
        return f"{self.row.name}/seed-{self.seed}"

    def file(self, suffix: str = "") -> Path:
        """The run folder, or its ".json" result, ".log" or ".lock"."""
        return self.workdir / (self.name + suffix)

    @property
    def done(self) -> bool:
        return self.file(".json").exists()

    def needs(self) -> dict[str, "Job"]:
        """By override. The other row's run is that of the same seed, or else of its first."""
        return {
            path: Job(row, self.seed if self.seed in row.seeds else row.seeds[0], self.workdir)
            for path, row in self.row.overrides.items()
            if isinstance(row, Row)
        }
