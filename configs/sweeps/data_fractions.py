"""FORTRESS Tables III and IV: all, half and a quarter of the training photos.

    defectseg sweep --config=data_fractions --config.data.path=DIR --config.train.max_steps=N

Validation and test stay the same, and each smaller share is a subset of the larger ones.
"""

from defectseg.sweeps.config import Sweep


def get_config() -> Sweep:
    return Sweep(grid={"data.train_fraction": (1.0, 0.5, 0.25)})
