import jax
import numpy as np
import pytest
from flax import nnx
from scipy import ndimage
from scipy.interpolate import BSpline

from defectseg.baselines.sa_unet import DropBlock
from defectseg.baselines.ukan import cubic_basis


def test_cubic_basis_is_scipys():
    x, knots = np.linspace(-3, 3, 121), np.linspace(-2.2, 2.2, 12)
    splines = [BSpline.basis_element(knots[n : n + 5], extrapolate=False) for n in range(8)]
    expected = np.nan_to_num(np.stack([spline(x) for spline in splines], axis=-1))
    np.testing.assert_allclose(jax.jit(cubic_basis)(x), expected, atol=2e-6)


def test_drop_block_removes_whole_squares_in_training_only():
    x, layer = np.ones((4, 40, 40, 16), np.float32), DropBlock(0.1, 5, rngs=nnx.Rngs(0))
    call = nnx.jit(DropBlock.__call__)
    y = np.asarray(call(layer, x))
    dropped = y == 0
    np.testing.assert_array_equal(ndimage.binary_opening(dropped, np.ones((1, 5, 5, 1))), dropped)
    assert dropped.mean() == pytest.approx(0.1, abs=0.015)
    assert y.mean() == pytest.approx(1, abs=1e-4)
    assert not np.array_equal(call(layer, x), y)
    layer.eval()
    np.testing.assert_array_equal(layer(x), x)
