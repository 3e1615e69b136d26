"""Training batches, copied to the devices ahead of the step that needs them."""

import contextlib
from collections.abc import Generator

import jax
from jaxtyping import Array

from defectseg.config import Config
from defectseg.nn.devices import Devices
from input_pipeline.dataset import Dataset
from input_pipeline.loader import training_batches


def device_batches(
    dataset: Dataset, config: Config, devices: Devices, start_step: int
) -> Generator[dict[str, Array], None, None]:
    batches = training_batches(
        dataset,
        config.data,
        batch_size=config.train.batch_size,
        seed=config.seed,
        start_step=start_step,
    )
    with contextlib.closing(batches):
        # `device_put` returns at once, so each copy runs beside the step before.
        ready = jax.device_put(next(batches), devices.by_batch)
        for batch in batches:
            following = jax.device_put(batch, devices.by_batch)
            yield ready
            ready = following
