"""FORTRESS with Dynamic Label Injection on Magnetic Tile (Huang et al.), which downloads itself.

    defectseg train --config=fortress_magnetic_tile --config.train.max_minutes=10

`--config.data.path=DIR` reads a copy of github.com/abin24/Magnetic-tile-defect-datasets. instead.
Shots of one tile stay in one split, so scores are not comparable with those of a random split.
"""

from defectseg import Config, load_config


def get_config() -> Config:
    overrides = {
        "data.name": "magnetic_tile",
        # Fray shows on only a few tiles. With this seed every split has every class.
        "data.split_seed": 19,
        "data.injection.enabled": True,
        # Some images must stay sound, or the model would never see what most tiles look like.
        "data.injection.probability": 0.8,
    }
    return load_config("fortress_custom", overrides)
