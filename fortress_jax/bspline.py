"""B-splines on a uniform grid over [-limit, limit].

Inputs are clamped to the grid, so a spline keeps its end value outside it.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from defectseg.nn.lowering import named
from defectseg.nn.normalisation import channel_sums


def _basis(
    x: Float[Array, "*shape"], grid: int, order: int, limit: float
) -> list[Float[Array, "*shape"]]:
    """The `grid + order` basis functions at x.

    On a uniform grid they are shifts of one bump, a sum of truncated powers of the distance from
    its nearer end. That takes no look-up by interval, whose gradient would be a slow scatter.
    """
    position = (jnp.clip(x, -limit, limit) + limit) * (grid / (2 * limit))
    if order == 0:
        interval = jnp.minimum(jnp.floor(position), grid - 1)
        return [(interval == i).astype(x.dtype) for i in range(grid)]

    def bump(centre: float) -> Array:
        inside = (order + 1) / 2 - jnp.abs(position - centre)
        terms = [
            jnp.where(inside < j, 0, inside - j) ** order
            * ((-1) ** j * math.comb(order + 1, j) / math.factorial(order))
            for j in range(order // 2 + 1)
        ]
        return sum(terms[1:], terms[0])

    return [bump(i - (order - 1) / 2) for i in range(grid + order)]


def _evaluate(x: Array, coefficients: Array, order: int, limit: float) -> Array:
    basis = _basis(x, len(coefficients) - order, order, limit)
    terms = [value * c for value, c in zip(basis, coefficients, strict=True)]
    return sum(terms[1:], terms[0])


@named
def spline(
    x: Float[Array, "b h w c"], coefficients: Float[Array, "n c"], order: int, limit: float
) -> Float[Array, "b h w c"]:
    """One spline a channel, with `n = grid + order` coefficients: phi_spline of Eq. 7.

    The backward pass recomputes the basis, which is n times the size of x, and stores none of it.
    """
    return _spline(x, coefficients, order, limit)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _spline(x: Array, coefficients: Array, order: int, limit: float) -> Array:
    return _evaluate(x, coefficients, order, limit)


def _forward(x: Array, coefficients: Array, order: int, limit: float) -> tuple[Array, tuple]:
    return _evaluate(x, coefficients, order, limit), (x, coefficients)


def _backward(order: int, limit: float, saved: tuple, g: Array) -> tuple[Array, Array]:
    x, coefficients = saved
    # Without the barriers, XLA would keep the forward pass's basis, or repeat it for each use.
    x, g = jax.lax.optimization_barrier((x, g))
    grid = len(coefficients) - order
    # A spline's slope is a spline of one degree less, on the differences of its coefficients.
    slope = _evaluate(x, jnp.diff(coefficients, axis=0) * (grid / (2 * limit)), order - 1, limit)
    terms = [g * value for value in _basis(x, grid, order, limit)]
    # More terms or rows at a time would make a loop too long for a CPU's compiler to vectorise.
    sums = [s for i in range(0, len(terms), 2) for s in channel_sums(*terms[i : i + 2], rows=4)]
    g_x = jnp.where(jnp.abs(x) <= limit, g * slope, 0)
    return jax.lax.optimization_barrier(g_x), jnp.stack(sums)


_spline.defvjp(_forward, _backward)
