"""What a predictor must know about a trained model, apart from its weights."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelCard:
    classes: tuple[str, ...]
    """Names by index. Index 0 is the background."""
    colours: tuple[tuple[int, int, int], ...]
    """RGB by index, for palettes and overlays."""
    image_size: int
    """The side of the square that the model was trained on."""
    fit: Literal["crop", "resize"]
    """How photos reached that size: cropped at native scale, or resized whole."""
    fingerprint: str = ""
    """A hash of the saved model, which tells its results from another model's."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """What the run asked for, which prediction then keeps to."""
    scale: float = 1.0
    """The factor by which photos were shrunk before they were cropped."""
    threshold: float = 0.5
    """The share of (defect + background) that a defect's raw probability must pass to win."""
