"""CCSN on your own photos, cropped at their own scale.

    defectseg train --config=ccsn_custom --config.data.path=DIR --config.train.max_minutes=15

docs/results.md has its scores on DeepCrack.
"""

from ccsn_jax.config import CCSNConfig, ODConvConfig
from defectseg import Config, DataConfig, LossConfig, TrainConfig


def get_config() -> Config:
    return Config(
        model=CCSNConfig(odconv=ODConvConfig(norm="layer")),
        data=DataConfig(image_size=128, fit="crop"),
        # With Dice in place of Tversky, validation recall falls well below precision.
        loss=LossConfig(ce=1.0, tversky=1.0, class_weights="equal"),
        train=TrainConfig(
            batch_size=8,
            accumulate=1,
            epochs=25,
            steps_per_epoch=400,
            learning_rate=3e-3,
            warmup_epochs=1.25,
            restart_epochs=None,
            weight_decay=1e-2,
            patience=None,
        ),
    )
