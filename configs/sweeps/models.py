"""The models of FORTRESS's Tables I and II and CCSN's Tables 8 and 9, under one recipe.

    defectseg sweep --config=models --config.data.path=DIR --config.train.max_steps=N

All start from random weights, and the recipe is tuned for none of the baselines.
"""

from defectseg.sweeps.config import Sweep


def get_config() -> Sweep:
    models = {
        "FORTRESS": "fortress",
        "CCSN": "ccsn",
        "U-Net": "unet",
        "Attention U-Net": "attention_unet",
        "SA-UNet": "sa_unet",
        "UNet++": "unetpp",
        "U-KAN": "ukan",
        "FPN": "fpn",
        "DeepLabV3+": "deeplabv3plus",
        "SegNet": "segnet",
        "FCN": "fcn",
    }
    return Sweep(
        # Both papers' rate. The recipe's own was chosen for FORTRESS alone.
        overrides={"train.learning_rate": 1e-4},
        variants={name: {"model": model} for name, model in models.items()},
    )
