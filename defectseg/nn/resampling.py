"""Changing the size of feature maps."""

import jax
from jaxtyping import Array, Float


def max_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b h//2 w//2 c"]:
    """2x2 pooling of a map of even size."""
    b, h, w, c = x.shape
    return x.reshape(b, h // 2, 2, w // 2, 2, c).max((2, 4))


def upsample(x: Float[Array, "b h w c"], factor: int) -> Float[Array, "b h_out w_out c"]:
    """Bilinear enlargement, with pixel centres aligned."""
    b, h, w, c = x.shape
    return jax.image.resize(x, (b, h * factor, w * factor, c), "bilinear")
