"""UNet++ (Zhou et al. 2018), without deep supervision."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from defectseg.baselines.config import UNetPlusPlusConfig
from defectseg.baselines.unet import Up, double_conv
from defectseg.nn.contract import Outputs, at_any_size
from defectseg.nn.layers import Conv
from defectseg.nn.pooling import max_pool


class Node(nnx.Module):
    """x^(i,j) of their Eq. 1 for j > 0: all earlier nodes of the level, and one from below."""

    def __init__(self, config: UNetPlusPlusConfig, i: int, j: int, *, rngs: nnx.Rngs) -> None:
        width = config.widths[i]
        self.up = Up(config.widths[i + 1], width, config.upsampling, rngs=rngs)
        self.block = double_conv(j * width + self.up.channels, width, rngs=rngs)

    def __call__(
        self, earlier: list[Float[Array, "b h w c"]], below: Float[Array, "b h//2 w//2 c_below"]
    ) -> Float[Array, "b h w c"]:
        return self.block(jnp.concatenate([*earlier, self.up(below)], axis=-1))


class UNetPlusPlus(nnx.Module):
    def __init__(self, config: UNetPlusPlusConfig, num_classes: int, *, rngs: nnx.Rngs) -> None:
        widths = config.widths
        self.encoder = nnx.List(
            double_conv(c_in, width, rngs=rngs)
            for c_in, width in zip((3, *widths), widths, strict=False)
        )
        self.levels = nnx.List(
            nnx.List(Node(config, i, j, rngs=rngs) for j in range(1, len(widths) - i))
            for i in range(len(widths))
        )
        self.head = Conv(widths[0], num_classes, rngs=rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> Outputs:
        return at_any_size(self._network, images, 2 ** (len(self.encoder) - 1))

    def _network(self, images: Float[Array, "b h w 3"]) -> Float[Array, "b h w classes"]:
        x: list[list[Array]] = []
        for i, block in enumerate(self.encoder):
            x.append([block(max_pool(x[i - 1][0]) if i else images)])
        for i in reversed(range(len(x) - 1)):
            for node, below in zip(self.levels[i], x[i + 1], strict=True):
                x[i].append(node(x[i], below))
        return self.head(x[0][-1])
