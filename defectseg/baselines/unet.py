"""U-Net (Ronneberger et al. 2015), padded and with BatchNorm, and its attention gates."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from defectseg.baselines.config import UNetConfig, Upsampling
from defectseg.nn.blocks import ConvNorm, conv_stack
from defectseg.nn.contract import Outputs, at_any_size
from defectseg.nn.interpolation import bilinear
from defectseg.nn.layers import Conv, ConvTranspose
from defectseg.nn.pooling import max_pool


def double_conv(c_in: int, c_out: int, *, rngs: nnx.Rngs) -> nnx.Sequential:
    return conv_stack(c_in, c_out, c_out, rngs=rngs)


class Up(nnx.Module):
    """Doubles the size of the level below. The result has `channels` channels."""

    def __init__(self, c_below: int, width: int, upsampling: Upsampling, *, rngs: nnx.Rngs) -> None:
        learned = upsampling == "transposed"
        self.conv = ConvTranspose(c_below, width, rngs=rngs) if learned else None
        self.channels = width if learned else c_below

    def __call__(self, x: Float[Array, "b h w c_below"]) -> Float[Array, "b 2*h 2*w c"]:
        return bilinear(x) if self.conv is None else self.conv(x)


class AttentionGate(nnx.Module):
    """Oktay et al. 2018, Eq. 1-2, at the size of the skip."""

    def __init__(self, c_skip: int, c_gate: int, *, rngs: nnx.Rngs) -> None:
        inner = max(c_skip // 2, 1)
        self.w_x = ConvNorm(c_skip, inner, 1, relu=False, rngs=rngs)
        self.w_g = ConvNorm(c_gate, inner, 1, relu=False, rngs=rngs)
        self.psi = ConvNorm(inner, 1, 1, relu=False, rngs=rngs)

    def __call__(
        self, skip: Float[Array, "b h w c"], gate: Float[Array, "b h w c_gate"]
    ) -> Float[Array, "b h w c"]:
        return skip * jax.nn.sigmoid(self.psi(jax.nn.relu(self.w_x(skip) + self.w_g(gate))))


class UNet(nnx.Module):
    """`block(c_in, c_out, rngs=)` makes each level's convolutions; `bottom` the deepest level's."""

    def __init__(
        self,
        config: UNetConfig,
        num_classes: int,
        *,
        gated: bool = False,
        block: Callable[..., nnx.Sequential] = double_conv,
        bottom: Callable[..., nnx.Sequential] = double_conv,
        rngs: nnx.Rngs,
    ) -> None:
        *widths, deepest = config.widths
        self.encoder = nnx.List(
            block(c_in, width, rngs=rngs) for c_in, width in zip((3, *widths), widths, strict=False)
        )
        self.bottom = bottom(widths[-1], deepest, rngs=rngs)
        self.ups = nnx.List(
            Up(c_below, width, config.upsampling, rngs=rngs)
            for c_below, width in zip(config.widths[1:], widths, strict=True)
        )
        joined = [(width, up.channels) for width, up in zip(widths, self.ups, strict=True)]
        self.gates = nnx.List(AttentionGate(*pair, rngs=rngs) for pair in joined if gated)
        self.decoder = nnx.List(block(width + c_up, width, rngs=rngs) for width, c_up in joined)
        self.head = Conv(widths[0], num_classes, rngs=rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> Outputs:
        return at_any_size(self._network, images, 2 ** len(self.encoder))

    def _network(self, x: Float[Array, "b h w 3"]) -> Float[Array, "b h w classes"]:
        skips = []
        for block in self.encoder:
            skips.append(block(x))
            x = max_pool(skips[-1])
        x = self.bottom(x)
        for level in reversed(range(len(skips))):
            x = self.ups[level](x)
            skip = self.gates[level](skips[level], x) if self.gates else skips[level]
            x = self.decoder[level](jnp.concatenate([skip, x], axis=-1))
        return self.head(x)
