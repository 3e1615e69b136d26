import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from defectseg.nn.dropout import Dropout

ONES = jnp.ones((4, 32, 32, 64))
# Five standard errors of a correlation between independent masks.
CHANCE = 5 / np.sqrt(ONES.size)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_elements_are_dropped_independently_at_the_rate(rate):
    layer = Dropout(rate, rngs=nnx.Rngs(0))
    first, second = np.asarray(layer(ONES)), np.asarray(layer(ONES))
    np.testing.assert_allclose(np.unique(first), [0, 1 / (1 - rate)], rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(rate, abs=CHANCE / 2)
    for other in second, *(np.roll(first, 1, axis) for axis in range(4)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < CHANCE


def test_the_seed_decides_the_mask():
    first, again, other = (Dropout(0.5, rngs=nnx.Rngs(seed))(ONES) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first == other).mean() == pytest.approx(0.5, abs=CHANCE / 2)


def test_evaluation_drops_nothing():
    layer = Dropout(0.5, rngs=nnx.Rngs(0))
    layer.eval()
    assert layer(ONES) is ONES
