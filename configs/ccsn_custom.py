"""CCSN on your own photos, cropped at their own scale.

    defectseg train --config=ccsn_custom --config.data.path=DIR --config.train.max_minutes=15

docs/results.md has its scores on DeepCrack.
"""

from ccsn_jax.config import CCSNConfig
from defectseg import Config, DataConfig, LossConfig, TrainConfig


def get_config() -> Config:
    return Config(
        model=CCSNConfig(),
        data=DataConfig(image_size=128, fit="crop"),
        loss=LossConfig(ce=1.0, dice=1.0, class_weights="equal"),
        train=TrainConfig(
            batch_size=8,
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
