"""FORTRESS with Dynamic Label Injection on Magnetic Tile (Huang et al.), which downloads itself.

    defectseg train --config=fortress_magnetic_tile --config.train.max_minutes=10

`--config.data.path=DIR` reads a copy of github.com/abin24/Magnetic-tile-defect-datasets. instead.
Shots of one tile stay in one split, so scores are not comparable with those of a random split.
"""

from defectseg import Config, DataConfig, load_config
from input_pipeline.config import AugmentConfig, InjectionConfig


def get_config() -> Config:
    config = load_config("fortress_custom")
    config.data = DataConfig(
        name="magnetic_tile",
        # Fray shows on only a few tiles. With this seed every split has every class.
        split_seed=19,
        # Every tile is photographed the same way up, with its grinding marks in one direction.
        augment=AugmentConfig(quarter_turn=0.0),
        # Some images must stay sound, or the model would never see what most tiles look like.
        injection=InjectionConfig(enabled=True, probability=0.8),
    )
    # Injection balances the five classes within a batch, which needs room for them all.
    config.train.batch_size = 8
    return config
