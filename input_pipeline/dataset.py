"""A data set: its classes and its splits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from input_pipeline.classes import IGNORE, colours_for, importance_for
from input_pipeline.config import DataConfig
from input_pipeline.errors import UserError
from input_pipeline.photos import find_photos, read_photo
from input_pipeline.synthetic import DEFAULT_CLASSES, generate

__all__ = ["IGNORE", "Dataset", "Example", "Split", "open_dataset"]


@dataclass(frozen=True)
class Example:
    name: str
    image: np.ndarray
    mask: np.ndarray


class Split:
    def __init__(self, names: list[str], read: Any) -> None:
        self.names, self._read = tuple(names), read

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, i: int) -> Example:
        return Example(self.names[i], *self._read(self.names[i]))


class Dataset:
    def __init__(self, classes: tuple[str, ...], splits: dict[str, Split], generated: bool) -> None:
        self.classes, self.splits, self.generated = classes, splits, generated
        self.colours, self.importance = colours_for(classes), importance_for(classes)

    def class_pixels(self) -> np.ndarray:
        train = self.splits["train"]
        counts = [np.bincount(train[i].mask.ravel(), minlength=256) for i in range(len(train))]
        return np.sum(counts, axis=0)[: len(self.classes)]

    def record(self) -> dict[str, Any]:
        return {
            "classes": list(self.classes),
            "colours": [list(colour) for colour in self.colours],
            "splits": {name: list(split.names) for name, split in self.splits.items()},
            "signature": "",
        }


def open_dataset(config: DataConfig, record: dict[str, Any] | None = None) -> Dataset:
    if config.name == "synthetic":
        classes = tuple(config.classes) or DEFAULT_CLASSES
        names = [f"{i:05d}" for i in range(config.synthetic_images)]
        held = max(1, round(len(names) * config.val_fraction))
        lists = {"train": names[2 * held :], "val": names[:held], "test": names[held : 2 * held]}

        def read(name: str) -> Any:
            return generate(int(name), config.image_size, classes)
    else:
        if not config.path:
            raise UserError("Name your data: --config.data.path=DIR")
        root, classes = Path(config.path), tuple(config.classes) or ("background", "defect")
        train, test = (
            [f"{s}_img/{p.name}" for p in find_photos(root / f"{s}_img")] for s in ("train", "test")
        )
        held = round(len(train) * config.val_fraction)
        lists = {"train": train[held:], "val": train[:held], "test": test}

        def read(name: str) -> Any:
            mask = read_photo((root / name.replace("_img/", "_lab/")).with_suffix(".png"))
            return read_photo(root / name), (mask[..., 0] > 127).astype(np.uint8)

    splits = {name: Split(names, read) for name, names in lists.items()}
    return Dataset(classes, splits, config.name == "synthetic")
