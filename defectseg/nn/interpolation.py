"""Enlarging feature maps by a whole factor, in time that grows with the output alone.

`jax.image.resize` multiplies by a dense matrix instead, which grows with the cube of the side.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from defectseg.nn.lowering import named


@named
def nearest(x: Float[Array, "b h w c"]) -> Float[Array, "b 2*h 2*w c"]:
    return x.repeat(2, axis=1).repeat(2, axis=2)


def _stretch(x: Array, axis: int, factor: int) -> Array:
    # How far each new pixel's centre lies from that of the pixel it is part of.
    distance = ((np.arange(factor) + 0.5) / factor - 0.5).reshape(-1, *[1] * (x.ndim - 1 - axis))
    weights = np.maximum(-distance, 0), 1 - np.abs(distance), np.maximum(distance, 0)
    before, size = (slice(None),) * axis, x.shape[axis]
    padded = jnp.concatenate([x[*before, :1], x, x[*before, -1:]], axis)
    terms = [w.astype(x.dtype) * padded[*before, n : n + size, None] for n, w in enumerate(weights)]
    return sum(terms[1:], terms[0]).reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


@named
def bilinear(x: Float[Array, "b h w c"], factor: int = 2) -> Float[Array, "b h_out w_out c"]:
    """With pixel centres aligned, and the edge repeated."""
    return _stretch(_stretch(x, 2, factor), 1, factor)
