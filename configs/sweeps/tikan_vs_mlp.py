"""Whether the splines help, or only their parameters: TiKAN against an MLP of equal size.

defectseg sweep --config=tikan_vs_mlp --config.data.path=DIR --config.train.max_steps=N
"""

from defectseg.sweeps.config import Sweep


def get_config() -> Sweep:
    return Sweep(
        overrides={"data.image_size": 128},
        variants={
            "TiKAN": {"model.tikan.function": "spline"},
            "MLP": {"model.tikan.function": "mlp"},
            "neither": {"model.tikan.max_pixels": 0},
        },
    )
