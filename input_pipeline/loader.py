"""Endless training batches."""

from collections.abc import Iterator
from functools import lru_cache

import grain
import numpy as np

from input_pipeline.augment import Scene, augment
from input_pipeline.config import DataConfig
from input_pipeline.dataset import Dataset
from input_pipeline.resize import resize_mask, resize_photo


def training_batches(
    dataset: Dataset,
    config: DataConfig,
    *,
    batch_size: int,
    seed: int,
    start_step: int = 0,
    process_index: int = 0,
    process_count: int = 1,
) -> Iterator[dict[str, np.ndarray]]:
    train, size, share = dataset.splits["train"], config.image_size, batch_size // process_count

    @lru_cache(1000)
    def scene(i: int) -> Scene:
        e = train[i]
        if config.fit == "resize":
            return Scene(resize_photo(e.image, size), resize_mask(e.mask, size))
        return Scene(e.image, e.mask)

    def batch(step: int) -> dict[str, np.ndarray]:
        pairs = []
        for i in range(process_index * share, (process_index + 1) * share):
            rng = np.random.default_rng([seed, step, i])
            pairs.append(augment(scene(int(rng.integers(len(train)))), size, config.augment, rng))
        return {"image": np.stack([p[0] for p in pairs]), "mask": np.stack([p[1] for p in pairs])}

    steps = grain.MapDataset.range(start_step, 2**40).map(batch)
    return iter(steps.to_iter_dataset(grain.ReadOptions(1, 4)))
