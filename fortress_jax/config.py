"""FORTRESS's settings. The defaults are the paper's network."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Ge, Gt, Lt, MinLen

from defectseg.registry import ModelConfig, PaperFigure, register_model
from input_pipeline.errors import UserError

if TYPE_CHECKING:
    from flax import nnx

Positive = Annotated[int, Ge(1)]


@dataclass
class TiKANConfig:
    min_channels: Annotated[int, Ge(0)] = 16
    """A site is active only on a map with at least this many channels (Eq. 19)."""
    max_pixels: Annotated[int, Ge(0)] = 1024
    """... and at most this many pixels, at the training size. 0 switches TiKAN off."""
    grid: Positive = 5
    """Intervals of each spline."""
    order: Positive = 3
    """Degree of each spline."""
    grid_range: Annotated[float, Gt(0)] = 3.0
    """The grid covers [-grid_range, grid_range]. A spline keeps its end value outside."""
    rank_divisor: Positive = 4
    """Channels are mixed at rank `min(channels / rank_divisor, max_rank)`."""
    max_rank: Positive = 64
    layers: Positive = 2
    """TiKAN layers stacked at each site."""
    alpha: float = 0.1
    """The initial value of the learnable scale in Eq. 6."""
    dropout: Annotated[float, Ge(0), Lt(1)] = 0.1

    def is_active(self, channels: int, side: int) -> bool:
        """Eq. 19, for a square map."""
        return channels >= self.min_channels and side * side <= self.max_pixels


@dataclass
class AttentionConfig:
    mode: Literal["fusion", "sequential", "spatial", "channel", "none"] = "fusion"
    """What a skip passes through: Eq. 24, Eq. 8 (channel, then spatial), one alone, or nothing."""
    kernels: Annotated[tuple[Positive, ...], MinLen(1)] = (7, 5, 3, 3)
    """Spatial attention's kernel sizes, from the deepest skip up. The last one repeats."""
    reduction: Positive = 16
    """How much narrower than the map channel attention's hidden layer is."""

    def __post_init__(self) -> None:
        if any(size % 2 == 0 for size in self.kernels):
            raise UserError(f"model.attention.kernels must be odd, not {self.kernels}.")


@register_model("fortress")
@dataclass
class FortressConfig(ModelConfig):
    widths: Annotated[tuple[Positive, ...], MinLen(2)] = (32, 64, 128, 256, 512)
    """Channels at each level, from full size down."""
    separable: bool = True
    """Separable convolutions (Eq. 15-18) in blocks and heads, or ordinary 3x3 ones."""
    residual: bool = True
    """The encoder's residual projections (Eq. 14)."""
    auxiliary_heads: Annotated[int, Ge(0)] = 3
    """Deep supervision heads, at 1/2, 1/4, ... size, as far as there are decoder levels."""
    head_sum: tuple[float, ...] = ()
    """Weights of the auxiliary heads in the prediction: (0.4, 0.3, 0.2) gives Eq. 9."""
    tikan: TiKANConfig = field(default_factory=TiKANConfig)
    attention: AttentionConfig = field(default_factory=AttentionConfig)

    paper_figures = (
        PaperFigure("FORTRESS Table I", 128, 2.89, 1.17),
        PaperFigure("FORTRESS Table II", 256, 2.89, 4.37),
    )

    def __post_init__(self) -> None:
        if len(self.head_sum) > self.head_count:
            raise UserError(
                f"model.head_sum has {len(self.head_sum)} weights, "
                f"but the network has {self.head_count} auxiliary heads."
            )

    @property
    def head_count(self) -> int:
        return min(self.auxiliary_heads, len(self.widths) - 2)

    @property
    def size_multiple(self) -> int:
        return 2 ** (len(self.widths) - 1)

    def sides(self, image_size: int) -> list[int]:
        """The side of the map at each level, after the input has been padded."""
        padded = image_size + -image_size % self.size_multiple
        return [padded >> level for level in range(len(self.widths))]

    def build(self, *, num_classes: int, image_size: int, rngs: "nnx.Rngs") -> "nnx.Module":
        from fortress_jax.model import Fortress

        return Fortress(self, num_classes=num_classes, image_size=image_size, rngs=rngs)

    def describe(self, image_size: int) -> dict[str, list[str]]:
        sites = []
        for level, (width, side) in enumerate(
            zip(self.widths, self.sides(image_size), strict=True), start=1
        ):
            places = ["encoder"]
            if level < len(self.widths):
                places += ["skip", "decoder"] if self.attention.mode == "fusion" else ["decoder"]
            if self.tikan.is_active(width, side):
                sites += [f"{place} {level} ({side}x{side}x{width})" for place in places]
        return {"Active TiKAN sites": sites}
