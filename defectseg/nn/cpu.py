"""Convolutions and sums in the forms that XLA compiles well for a CPU.

XLA's grouped convolution is a scalar loop there, 50 times slower than the same sum written as
shifted products. These functions are reached through `defectseg.nn.lowering` only.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# More rows than this are no longer unrolled, and take five times as long.
_ROWS_PER_PARTIAL_SUM = 8

# JAX 0.10 drops optimisation barriers before it fuses, unless this pass is off.
COMPILER_OPTIONS = {"xla_disable_hlo_passes": "cse_barrier_expander"}


def channel_sums(*terms: Float[Array, "b h w c"]) -> list[Float[Array, " c"]]:
    """Sums each term over batch and space, in one pass over whatever the terms are made from.

    Summed one by one, each term is first written out in full. A joint reduction over a few rows
    is instead fused with the arithmetic before it, and vectorised along the row.
    """
    b, h, w, c = terms[0].shape
    rows = max(n for n in range(1, _ROWS_PER_PARTIAL_SUM + 1) if h % n == 0)
    partial = jax.lax.reduce(
        [term.astype(jnp.float32).reshape(b, h // rows, rows, w, c) for term in terms],
        [jnp.float32(0)] * len(terms),
        lambda left, right: [a + b for a, b in zip(left, right, strict=True)],
        dimensions=(2,),
    )
    return [part.sum((0, 1, 2)) for part in partial]


def _shifts(x: Float[Array, "b h w c"], size: int) -> Sequence[Float[Array, "b h w c"]]:
    """The input as each tap of a kernel sees it, in row-major order."""
    _, h, w, _ = x.shape
    margin = (size // 2, size // 2)
    padded = jnp.pad(x, ((0, 0), margin, margin, (0, 0)))
    return [padded[:, i : i + h, j : j + w] for i in range(size) for j in range(size)]


def depthwise(x: Float[Array, "b h w c"], kernel: Float[Array, "k k c"]) -> Float[Array, "b h w c"]:
    taps = kernel.reshape(-1, kernel.shape[-1]).astype(jnp.float32)
    products = [shift * taps[n] for n, shift in enumerate(_shifts(x, len(kernel)))]
    # Fused into a transpose or a slice downstream, the sum would no longer be vectorised.
    return jax.lax.optimization_barrier(sum(products[1:], products[0]).astype(x.dtype))


def depthwise_gradients(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c"], g: Float[Array, "b h w c"]
) -> tuple[Float[Array, "b h w c"], Float[Array, "k k c"]]:
    sums = channel_sums(*(shift * g for shift in _shifts(x, len(kernel))))
    return depthwise(g, kernel[::-1, ::-1]), jnp.stack(sums).reshape(kernel.shape).astype(x.dtype)


def pointwise(x: Float[Array, "b h w c"], kernel: Float[Array, "c d"]) -> Float[Array, "b h w d"]:
    return x @ kernel


def pointwise_gradients(
    x: Float[Array, "b h w c"], kernel: Float[Array, "c d"], g: Float[Array, "b h w d"]
) -> tuple[Float[Array, "b h w c"], Float[Array, "c d"]]:
    pixels = math.prod(x.shape[1:3])
    if pixels < 8 * max(kernel.shape):
        return g @ kernel.T, jnp.einsum("bhwc,bhwd->cd", x, g)
    # One product with a small result runs on one core; one product an image uses them all.
    per_image = jnp.einsum(
        "bnc,bnd->bcd", x.reshape(len(x), pixels, -1), g.reshape(len(g), pixels, -1)
    )
    return g @ kernel.T, per_image.sum(0)
