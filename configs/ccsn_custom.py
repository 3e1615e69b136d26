"""CCSN on your own photos, trained as fortress_custom trains FORTRESS.

    defectseg train --config=ccsn_custom --config.data.path=DIR --config.train.max_minutes=10

docs/results.md has the scores.
"""

from ccsn_jax.config import CCSNConfig, ODConvConfig
from defectseg import Config, auto, load_config


def get_config() -> Config:
    config = load_config("fortress_custom")
    config.model = CCSNConfig(
        decoder_widths=auto((128, 96, 64, 40)), odconv=ODConvConfig(norm="layer")
    )
    return config
