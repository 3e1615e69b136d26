import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.stats import norm

from ccsn_jax.config import CCSNConfig, ODConvConfig
from defectseg.nn.blocks import gelu
from input_pipeline.errors import UserError


def outline(config):
    return nnx.eval_shape(lambda: config.build(num_classes=2, image_size=256, rngs=nnx.Rngs(0)))


def parameters(model):
    return sum(leaf.size for leaf in jax.tree.leaves(nnx.state(model, nnx.Param)))


def test_is_table_1():
    model = outline(CCSNConfig())
    # The count of Table 1 built on the ODConv authors' own layer.
    assert parameters(model) == 2_483_574
    blocks = [level.block for level in (*model.encoder, *model.decoder)]
    assert [(b.first.conv.weights.shape, b.second.conv.weights.shape) for b in blocks] == [
        ((1, 3, 3, c, c // 2), (1, 5, 5, c // 2, c)) for c in (16, 32, 64, 128, 192, 128, 80, 43)
    ]


def test_more_kernels():
    assert round(parameters(outline(CCSNConfig(odconv=ODConvConfig(kernels=4)))), -4) == 6_730_000


@pytest.mark.parametrize("connection", ["b2c", "b2b", "c2c", "c2b"])
def test_where_a_skip_leaves_and_joins(connection):
    config = CCSNConfig((4, 6), (8, 10), block="resblock", connection=connection)
    model = outline(config)
    # Markers for layers: each fills its output with a number of its own.
    model.encoder[0].conv = nnx.Sequential(lambda x: jnp.full((1, 2, 2, 4), 1.0))
    model.encoder[0].block = nnx.Sequential(lambda x: x + 1)
    model.decoder[0].tconv = nnx.Sequential(lambda x: jnp.zeros((1, 2, 2, 8)))
    model.decoder[0].block = nnx.Sequential(lambda x: x + 10)
    _, skip = model.encoder[0](None)
    joined = model.decoder[0](None, skip)
    expected_skip = {"b2c": 12, "b2b": 2, "c2c": 11, "c2b": 1}[connection]
    np.testing.assert_array_equal(joined[0, 0, 0], [10] * 8 + [expected_skip] * 4)


def test_gelu_is_exact():
    x = np.linspace(-8, 8, 101)
    np.testing.assert_allclose(jax.jit(gelu)(x), x * norm.cdf(x), atol=2e-6)


@pytest.mark.parametrize(
    ("settings", "field"),
    [({"kernel_sizes": (2, 5)}, "kernel_sizes"), ({"decoder_widths": (8, 8)}, "decoder_widths")],
)
def test_impossible_settings_are_named(settings, field):
    with pytest.raises(UserError, match=field):
        CCSNConfig(**settings)


def test_only_odconv_needs_batch_mates():
    assert CCSNConfig().min_batch_size() == 2
    assert CCSNConfig(block="conv").min_batch_size() == 1
