"""The FORTRESS network (Section IV). Level 0 is full size; the paper counts from 1."""

from collections.abc import Callable
from typing import Any

from flax import nnx
from jaxtyping import Array, Float

from defectseg.nn.contract import Outputs, at_any_size
from defectseg.nn.interpolation import bilinear
from defectseg.nn.layers import ConvTranspose, side_by_side
from fortress_jax.attention import skip_attention
from fortress_jax.blocks import KANDoubleConv, auxiliary_head, final_head
from fortress_jax.config import FortressConfig
from fortress_jax.encoders import Encoder, SiteMaker
from fortress_jax.tikan import TiKAN, expected_cost


class DecoderLevel(nnx.Module):
    """Eq. 8: the attended skip beside the enlarged level below, through a KANDoubleConv."""

    def __init__(
        self, config: FortressConfig, level: int, site: SiteMaker, *, rngs: nnx.Rngs
    ) -> None:
        width = config.widths[level]
        self.attention = skip_attention(config, level, site("skip", level), rngs=rngs)
        self.up = ConvTranspose(config.widths[level + 1], width, rngs=rngs)
        self.block = KANDoubleConv(
            2 * width, width, site("decoder", level), separable=config.separable, rngs=rngs
        )

    def __call__(
        self, skip: Float[Array, "b h w c"], below: Float[Array, "b h//2 w//2 c_below"]
    ) -> Float[Array, "b h w c"]:
        return self.block(side_by_side(self.attention(skip), self.up(below)))


class Fortress(nnx.Module):
    """`image_size` is the training size. It fixes the TiKAN sites; any size can then be run."""

    def __init__(
        self,
        config: FortressConfig,
        *,
        num_classes: int,
        image_size: int,
        encoder: Callable[..., Any] = Encoder,
        rngs: nnx.Rngs,
    ) -> None:
        widths, active = config.widths, config.sites(image_size)

        def site(place: str, level: int) -> nnx.Module | None:
            """Eq. 6. An inactive site is None, and a closed one is the identity."""
            name = f"{place}_{level + 1}"
            if name in config.tikan.closed:
                return nnx.Sequential()
            return TiKAN(name, active[name], config.tikan, rngs=rngs) if name in active else None

        self.size_multiple = config.size_multiple
        self.head_sum = config.head_sum
        self.encoder = encoder(config, site, rngs=rngs)
        self.decoder = nnx.List(
            DecoderLevel(config, level, site, rngs=rngs) for level in range(len(widths) - 1)
        )
        self.head = final_head(widths[0], num_classes, config.separable, rngs=rngs)
        self.auxiliary_heads = nnx.List(
            auxiliary_head(width, num_classes, config.separable, rngs=rngs)
            for width in widths[1 : 1 + config.head_count]
        )

    def __call__(self, images: Float[Array, "b h w 3"]) -> Outputs:
        return at_any_size(self._network, images, self.size_multiple)

    def _network(self, x: Float[Array, "b h w 3"]) -> Outputs:
        encoded = self.encoder(x)  # E_j of Eq. 14
        x = encoded[-1]

        decoded: list[Array] = []  # R_d of Eq. 8
        for level in reversed(range(len(self.decoder))):
            x = self.decoder[level](encoded[level], x)
            decoded.insert(0, x)

        logits = self.head(decoded[0])
        auxiliary = tuple(head(decoded[d + 1]) for d, head in enumerate(self.auxiliary_heads))
        for d, beta in enumerate(self.head_sum):  # Eq. 9
            logits += beta * bilinear(auxiliary[d], 2 ** (d + 1))
        return Outputs(logits, auxiliary, expected_cost(self))
