"""CCSN Table 5: where a skip leaves the encoder and joins the decoder.

defectseg sweep --config=ccsn_connections --config.data.path=DIR --config.train.max_steps=N
"""

from defectseg.sweeps.config import Sweep


def get_config() -> Sweep:
    return Sweep(
        recipe="ccsn_ccd", grid={"model.connection": ("b2c", "b2b", "c2c", "c2b")}, columns="ccsn"
    )
