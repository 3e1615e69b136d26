"""Convolutions on NHWC arrays, padded as PyTorch pads, each in the platform's fastest form.

They compute in the input's dtype, whatever the kernel's.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from defectseg.nn import cpu
from defectseg.nn.lowering import convolve

_LAYOUT = ("NHWC", "HWIO", "NHWC")


def _stock(x: Array, kernel: Array, stride: int = 1, dilation: int = 1, groups: int = 1) -> Array:
    # Symmetric padding: XLA's "SAME" puts the odd pixel at the end when the stride is 2.
    margin = dilation * (len(kernel) - 1) // 2
    return jax.lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        window_strides=(stride, stride),
        padding=[(margin, margin)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=_LAYOUT,
        feature_group_count=groups,
    )


def conv(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c d"], stride: int = 1, dilation: int = 1
) -> Float[Array, "b h_out w_out d"]:
    if len(kernel) == 1:
        return pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    return _stock(x, kernel, stride, dilation)


def pointwise(x: Float[Array, "b h w c"], kernel: Float[Array, "c d"]) -> Float[Array, "b h w d"]:
    """A 1x1 convolution."""
    return convolve(
        x,
        kernel,
        stock=lambda x, kernel: _stock(x, kernel[None, None]),
        cpu=cpu.pointwise,
        cpu_gradients=cpu.pointwise_gradients,
    )


def depthwise(x: Float[Array, "b h w c"], kernel: Float[Array, "k k c"]) -> Float[Array, "b h w c"]:
    """Each channel convolved with its own kernel, of odd size."""
    return convolve(
        x,
        kernel,
        stock=lambda x, kernel: _stock(x, kernel[:, :, None], groups=x.shape[-1]),
        cpu=cpu.depthwise,
        cpu_gradients=cpu.depthwise_gradients,
    )


def conv_transpose(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c d"]
) -> Float[Array, "b 2*h 2*w d"]:
    """A stride-2 transposed convolution that doubles the size. The kernel's size is even.

    `kernel[i, j]` is what an input pixel adds to the output at offset (i, j), as in PyTorch.
    """
    b, h, w, c = x.shape
    size = len(kernel)
    if size == 2:
        # The four taps never overlap, so this is a 1x1 convolution and a shuffle.
        y = pointwise(x, jnp.moveaxis(kernel, 2, 0).reshape(c, -1))
        return y.reshape(b, h, w, 2, -1).swapaxes(2, 3).reshape(b, 2 * h, 2 * w, -1)
    return jax.lax.conv_general_dilated(
        x,
        kernel[::-1, ::-1].astype(x.dtype),
        window_strides=(1, 1),
        padding=[(size // 2, size // 2)] * 2,
        lhs_dilation=(2, 2),
        dimension_numbers=_LAYOUT,
    )
