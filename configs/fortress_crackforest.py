"""FORTRESS on CrackForest's road cracks (Shi et al. 2016), which downloads itself.

    defectseg train --config=fortress_crackforest --config.train.max_minutes=10

`--config.data.path=DIR` reads a copy of github.com/cuilimeng/CrackForest-dataset instead. The
data is for non-commercial research. As is usual, about 40% of it is kept for testing.
"""

from defectseg import Config, load_config


def get_config() -> Config:
    splits = {"data.val_fraction": 0.1, "data.test_fraction": 0.4}
    return load_config("fortress_custom", {"data.name": "crackforest", **splits})
