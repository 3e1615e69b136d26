"""Maxima whose gradients do not depend on rounding.

The gradient of `jnp.max` finds its winners by equality with the result, and divides by how many
there are. Where XLA computes the operand a second time and rounds it differently, there are none,
and the gradient is NaN. Here one comparison picks the winner: the first, among equals.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from defectseg.nn.unfolding import COLUMNS, ROWS, shift

Map = Float[Array, "b h w c"]
Halved = Float[Array, "b h//2 w//2 c"]
Indices = tuple[Bool[Array, "b h w//2 c"], Bool[Array, "b h//2 w//2 c"]]
"""Where the right of two columns won, and then where the lower of two rows did."""


def _even_and_odd(x: Array, axis: int) -> tuple[Array, ...]:
    return jnp.unstack(x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :]), axis=axis + 1)


def _larger(first: Array, second: Array) -> tuple[Array, Array]:
    second_wins = second > first
    return jnp.where(second_wins, second, first), second_wins


def max_pool_with_indices(x: Map) -> tuple[Halved, Indices]:
    """2x2 pooling of a map of even size."""
    x, right = _larger(*_even_and_odd(x, COLUMNS))
    x, lower = _larger(*_even_and_odd(x, ROWS))
    return x, (right, lower)


def max_pool(x: Map) -> Halved:
    return max_pool_with_indices(x)[0]


def max_unpool(x: Halved, indices: Indices) -> Map:
    """Puts each value where pooling found its maximum, with zeros around it."""
    for axis, second in zip((ROWS, COLUMNS), reversed(indices), strict=True):
        pairs = jnp.stack([jnp.where(second, 0, x), jnp.where(second, x, 0)], axis=axis + 1)
        x = pairs.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])
    return x


def overlapping_max_pool(x: Map) -> Halved:
    """3x3 pooling with stride 2, of a map of even size that has no negative value."""
    for axis in (COLUMNS, ROWS):
        even, odd = _even_and_odd(x, axis)
        x, _ = _larger(shift(odd, axis, -1, odd.shape[axis]), _larger(even, odd)[0])
    return x


def channel_max(x: Map) -> Float[Array, "b h w"]:
    return jnp.where(x.argmax(-1, keepdims=True) == jnp.arange(x.shape[-1]), x, 0).sum(-1)
