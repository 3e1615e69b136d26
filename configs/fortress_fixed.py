"""FORTRESS on your own photos, with AdamW and settings that are the same on any data and device.

    defectseg train --config=fortress_fixed --config.data.path=DIR --config.train.max_minutes=10

The sweeps vary this recipe. For the best masks, use fortress_custom or fortress_pretrained.
"""

from defectseg import Config, DataConfig, LossConfig, TrainConfig
from fortress_jax.config import FortressConfig


def get_config() -> Config:
    return Config(
        model=FortressConfig(),
        data=DataConfig(image_size=256, fit="crop"),
        # With Dice in place of Tversky, validation recall falls well below precision.
        loss=LossConfig(ce=1.0, tversky=1.0, class_weights="equal"),
        train=TrainConfig(
            batch_size=4,
            accumulate=1,
            epochs=50,
            steps_per_epoch=200,
            learning_rate=3e-3,
            warmup_epochs=2.5,
            restart_epochs=None,
            weight_decay=1e-2,
            patience=None,
        ),
    )
