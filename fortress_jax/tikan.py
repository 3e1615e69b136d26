"""TiKAN: learnable splines, mixed across channels at low rank (FORTRESS Eq. 6-7)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from defectseg.nn.convolutions import depthwise
from defectseg.nn.layers import Conv
from fortress_jax.bspline import spline
from fortress_jax.config import TiKANConfig


class TiKANLayer(nnx.Module):
    """Eq. 7."""

    def __init__(self, channels: int, config: TiKANConfig, *, rngs: nnx.Rngs) -> None:
        rank = max(min(channels // config.rank_divisor, config.max_rank), 1)
        self.order, self.limit = config.order, config.grid_range
        self.norm = nnx.LayerNorm(channels, epsilon=1e-5, rngs=rngs)
        # Starting near the identity keeps the normalised input inside the spline's grid.
        noise = 0.05 * jax.random.normal(rngs.params(), (3, 3, channels))
        self.enhance = nnx.Param(noise.at[1, 1].add(1))
        shape = (config.grid + config.order, channels)
        self.coefficients = nnx.Param(0.1 * jax.random.normal(rngs.params(), shape))
        self.s_base = nnx.Param(jnp.ones(channels))
        self.s_spline = nnx.Param(jnp.ones(channels))
        self.down = Conv(channels, rank, bias=False, rngs=rngs)
        self.up = Conv(rank, channels, rngs=rngs)

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        # In float32: bfloat16 has too few digits to place an input within a grid interval.
        z = self.norm(x.astype(jnp.float32))
        curve = spline(
            depthwise(z, self.enhance[...]), self.coefficients[...], self.order, self.limit
        )
        phi = self.s_base[...] * jax.nn.silu(z) + self.s_spline[...] * curve
        return self.up(self.down(phi.astype(x.dtype)))


class TiKAN(nnx.Module):
    """An active site of Eq. 6: `x + alpha * tau(x)`."""

    def __init__(self, channels: int, config: TiKANConfig, *, rngs: nnx.Rngs) -> None:
        self.alpha = nnx.Param(jnp.float32(config.alpha))
        self.tau = nnx.Sequential(
            Conv(channels, channels, rngs=rngs),  # Patch embedding, one pixel to a patch.
            *(TiKANLayer(channels, config, rngs=rngs) for _ in range(config.layers)),
            nnx.Dropout(config.dropout, rngs=rngs),
        )

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        return x + self.alpha[...].astype(x.dtype) * self.tau(x)


def tikan_site(channels: int, side: int, config: TiKANConfig, *, rngs: nnx.Rngs) -> TiKAN | None:
    """Eq. 19, decided once from the map's side at the training size. None is an inactive site."""
    return TiKAN(channels, config, rngs=rngs) if config.is_active(channels, side) else None
