"""A half-width FORTRESS on generated images: no download, a few minutes on two cores.

defectseg train --config=quickstart
"""

from defectseg import Config, DataConfig, LossConfig, TrainConfig
from fortress_jax.config import FortressConfig, TiKANConfig


def get_config() -> Config:
    return Config(
        model=FortressConfig(widths=(16, 32, 64, 128, 256), tikan=TiKANConfig(max_pixels=256)),
        data=DataConfig(
            name="synthetic",
            image_size=96,
            classes=("background", "crack", "hole", "root", "stain"),
        ),
        loss=LossConfig(ce=1.0, dice=1.0, class_weights="equal"),
        train=TrainConfig(
            batch_size=8,
            accumulate=1,
            epochs=3,
            steps_per_epoch=100,
            learning_rate=6e-3,
            warmup_epochs=0.2,
            restart_epochs=None,
            test_at_end=True,
        ),
    )
