"""B-splines on a uniform grid over [-limit, limit].

Inputs are clamped to the grid, so a spline keeps its end value outside it.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from defectseg.nn.normalisation import channel_sums


def _local_basis(
    x: Float[Array, "*shape"], grid: int, order: int, limit: float
) -> tuple[Float[Array, "*shape"], list[Float[Array, "*shape"]]]:
    """The interval that holds each x, and the `order + 1` basis functions not zero there.

    This is the Cox-de Boor recursion, with knots one unit apart.
    """
    position = (jnp.clip(x, -limit, limit) + limit) * (grid / (2 * limit))
    interval = jnp.minimum(jnp.floor(position), grid - 1)
    t = position - interval
    values = [jnp.ones_like(t)]
    for degree in range(1, order + 1):
        zero = jnp.zeros_like(t)
        values = [
            ((t + degree - j) * left + (j + 1 - t) * right) * (1 / degree)
            for j, (left, right) in enumerate(itertools.pairwise([zero, *values, zero]))
        ]
    return interval, values


def _pick(interval: Array, first: int, options: list[Array], otherwise: Array | float) -> Array:
    """`options[interval - first]`, as selects: a gather's gradient is a slow scatter."""
    for offset, option in enumerate(options):
        otherwise = jnp.where(interval == first + offset, option, otherwise)
    return jnp.asarray(otherwise)


def _evaluate(x: Array, coefficients: Array, order: int, limit: float) -> Array:
    grid = len(coefficients) - order
    interval, values = _local_basis(x, grid, order, limit)
    terms = [
        value * _pick(interval, 1, list(coefficients[j + 1 : j + grid]), coefficients[j])
        for j, value in enumerate(values)
    ]
    return sum(terms[1:], terms[0])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def spline(
    x: Float[Array, "b h w c"], coefficients: Float[Array, "n c"], order: int, limit: float
) -> Float[Array, "b h w c"]:
    """One spline a channel, with `n = grid + order` coefficients: phi_spline of Eq. 7.

    The backward pass recomputes the basis, which is n times the size of x, and stores none of it.
    """
    return _evaluate(x, coefficients, order, limit)


def _forward(x: Array, coefficients: Array, order: int, limit: float) -> tuple[Array, tuple]:
    return _evaluate(x, coefficients, order, limit), (x, coefficients)


def _backward(order: int, limit: float, saved: tuple, g: Array) -> tuple[Array, Array]:
    x, coefficients = saved
    grid = len(coefficients) - order
    # A spline's slope is a spline of one degree less, on the differences of its coefficients.
    slope = _evaluate(x, jnp.diff(coefficients, axis=0) * (grid / (2 * limit)), order - 1, limit)
    interval, values = _local_basis(x, grid, order, limit)
    # Without the barriers, XLA recomputes these polynomials in every one of their consumers.
    interval, values = jax.lax.optimization_barrier((interval, [g * value for value in values]))
    sums = channel_sums(
        *(_pick(interval, i - order, values[::-1], 0.0) for i in range(grid + order))
    )
    g_x = jnp.where(jnp.abs(x) <= limit, g * slope, 0)
    return jax.lax.optimization_barrier(g_x), jnp.stack(sums)


spline.defvjp(_forward, _backward)
