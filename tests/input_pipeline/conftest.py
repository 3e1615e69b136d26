import cv2
import numpy as np
import pytest
from PIL import Image

from input_pipeline.config import DataConfig
from input_pipeline.dataset import open_dataset


class Data:
    """Writes small photos and masks into one folder. Photo `i` is unlike every other."""

    def __init__(self, root):
        self.root = root

    def photo(self, i, shape=(40, 56)):
        coarse = np.random.default_rng(i).integers(0, 256, (12, 12, 3), np.uint8)
        return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)

    def mask(self, i, classes=2, shape=(40, 56)):
        mask = np.zeros(shape, np.uint8)
        for value in range(1, classes):
            top, left = 2 + 18 * ((value - 1) // 4) + i % 3, 1 + 14 * ((value - 1) % 4)
            mask[top : top + 12, left : left + 10] = value
        return mask

    def save(self, name, content, **options):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(
                path, **options
            )
        return path

    def pairs(self, numbers, photo="images/{}.png", mask="masks/{}.png", classes=2, values=None):
        table = np.array(values or ((0, 255) if classes == 2 else range(classes)), np.uint8)
        for i in range(numbers) if isinstance(numbers, int) else numbers:
            self.save(photo.format(i), self.photo(i))
            self.save(mask.format(i), table[self.mask(i, len(table))])

    def config(self, **fields):
        return DataConfig(**{"path": str(self.root), **fields})

    def open(self, record=None, **fields):
        return open_dataset(self.config(**fields), record)

    def examples(self, dataset=None, **fields):
        dataset = dataset or self.open(**fields)
        return {example.name: example for split in dataset.splits.values() for example in split}

    def splits(self, dataset=None, **fields):
        dataset = dataset or self.open(**fields)
        return {name: key for key, split in dataset.splits.items() for name in split.names}


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path / "data")


@pytest.fixture
def other(tmp_path):
    return Data(tmp_path / "other")
