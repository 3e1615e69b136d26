"""FORTRESS Table V: with and without augmentation and Dynamic Label Injection.

defectseg sweep --config=augmentation --config.data.path=DIR --config.train.max_steps=N
"""

from defectseg.sweeps.config import Sweep


def get_config() -> Sweep:
    return Sweep(
        variants={
            name: {"data.augment.enabled": augment, "data.injection.enabled": inject}
            for name, augment, inject in (
                ("augmentation and injection", True, True),
                ("augmentation", True, False),
                ("injection", False, True),
                ("neither", False, False),
            )
        }
    )
