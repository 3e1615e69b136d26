"""TiKAN: learnable splines, mixed across channels at low rank (FORTRESS Eq. 6-7)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Scalar

from defectseg.nn.convolutions import depthwise
from defectseg.nn.dropout import Dropout
from defectseg.nn.layers import Conv, uniform
from fortress_jax.bspline import spline
from fortress_jax.config import Site, TiKANConfig
from fortress_jax.gate import Gate


def _near_identity(channels: int, rngs: nnx.Rngs) -> nnx.Param:
    """A 3x3 kernel that at first leaves a normalised input inside the spline's grid."""
    identity = np.pad(np.ones((1, 1, 1), np.float32), ((1, 1), (1, 1), (0, 0)))
    return nnx.Param(identity + 0.3 * uniform(rngs, (3, 3, channels), fan_in=9)[...])


class TiKANLayer(nnx.Module):
    """Eq. 7."""

    def __init__(self, channels: int, config: TiKANConfig, *, rngs: nnx.Rngs) -> None:
        rank = config.rank(channels)
        self.order, self.limit = config.order, config.grid_range
        self.norm = nnx.LayerNorm(channels, epsilon=1e-5, rngs=rngs)
        self.enhance = _near_identity(channels, rngs)
        bases = config.grid + config.order
        # Nearly flat at first, so that a spline's shape is what it has learned.
        self.coefficients = nnx.Param(0.05 * uniform(rngs, (bases, channels), fan_in=bases)[...])
        self.s_base = nnx.Param(jnp.ones(channels))
        self.s_spline = nnx.Param(jnp.ones(channels))
        self.down = Conv(channels, rank, bias=False, rngs=rngs)
        self.up = Conv(rank, channels, rngs=rngs)

    def spline_input(self, z: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        return depthwise(z, self.enhance[...])

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        # In float32: bfloat16 has too few digits to place an input within a grid interval.
        z = self.norm(x.astype(jnp.float32))
        curve = spline(self.spline_input(z), self.coefficients[...], self.order, self.limit)
        phi = self.s_base[...] * jax.nn.silu(z) + self.s_spline[...] * curve
        return self.up(self.down(phi.astype(x.dtype)))


class MLPLayer(nnx.Module):
    """The control for a TiKAN layer: the same size and 3x3 reach, with a fixed activation."""

    def __init__(self, channels: int, config: TiKANConfig, *, rngs: nnx.Rngs) -> None:
        # A hidden unit takes two weights a channel, so the spline's and its two scales buy these.
        hidden = config.rank(channels) + (config.grid + config.order + 2) // 2
        self.norm = nnx.LayerNorm(channels, epsilon=1e-5, rngs=rngs)
        self.enhance = _near_identity(channels, rngs)
        self.down = Conv(channels, hidden, bias=False, rngs=rngs)
        self.up = Conv(hidden, channels, rngs=rngs)

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        z = depthwise(self.norm(x.astype(jnp.float32)), self.enhance[...])
        return self.up(jax.nn.silu(self.down(z.astype(x.dtype))))


class TiKAN(nnx.Module):
    """An active site of Eq. 6: `x + alpha * tau(x)`."""

    def __init__(self, name: str, site: Site, config: TiKANConfig, *, rngs: nnx.Rngs) -> None:
        channels = site.channels
        layer = TiKANLayer if config.function == "spline" else MLPLayer
        self.name = name
        self.macs = (
            site.side**2 * channels * (channels + config.layers * (2 * config.rank(channels) + 9))
        )
        self.alpha = nnx.Param(jnp.float32(config.alpha))
        self.tau = nnx.Sequential(
            Conv(channels, channels, rngs=rngs),  # Patch embedding, one pixel to a patch.
            *(layer(channels, config, rngs=rngs) for _ in range(config.layers)),
            Dropout(config.dropout, rngs=rngs),
        )
        self.gate = Gate(rngs=rngs) if config.gates else None

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        alpha = self.alpha[...] if self.gate is None else self.alpha[...] * self.gate()
        return x + alpha.astype(x.dtype) * self.tau(x)


def tikan_sites(model: nnx.Module) -> list[TiKAN]:
    return [module for _, module in nnx.iter_modules(model) if isinstance(module, TiKAN)]


def expected_cost(model: nnx.Module) -> Scalar | None:
    """C_comp of Eq. 1: the share of the gated sites' multiply-adds that is expected to run."""
    gated = [(site.macs, site.gate) for site in tikan_sites(model) if site.gate is not None]
    total = sum(macs for macs, _ in gated)
    shares = [macs / total * gate.chance_open() for macs, gate in gated]
    return jnp.stack(shares).sum() if shares else None


def settle_gates(model: nnx.Module) -> list[str]:
    """Folds each gate's value into its site's alpha, and names the sites that are closed."""
    closed = []
    for site in tikan_sites(model):
        if site.gate is not None:
            value = site.gate.settled()
            site.alpha.set_value(site.alpha[...] * value)
            if value == 0:
                closed.append(site.name)
    return closed
