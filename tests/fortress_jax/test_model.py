import jax
import jax.numpy as jnp
import numpy as np
import pytest

import defectseg
from defectseg.nn.network import Network
from fortress_jax.config import AttentionConfig, FortressConfig, TiKANConfig


def test_size_is_the_papers():
    summary = defectseg.summary(defectseg.load_config("fortress_csdd"))
    assert summary["classes"] == 9
    assert summary["parameters"] == pytest.approx(2.89e6, rel=0.05)
    # PyTorch's own counter on the authors' network, which lacks Eq. 24.
    assert summary["macs"] == pytest.approx(0.96e9, rel=0.05)


def test_sites_decided_at_another_size_are_described_as_they_run():
    config = FortressConfig(tikan=TiKANConfig(decided_at=256, max_pixels=256))
    assert config.describe(96) == {"Active TiKAN sites": ["encoder_5 (6x6x512)"]}


@pytest.mark.parametrize(
    ("size", "tikan", "sites"),
    [
        (64, TiKANConfig(), ["encoder_2", "skip_2", "decoder_2", "encoder_3"]),
        (65, TiKANConfig(), ["encoder_3"]),
        (16, TiKANConfig(min_channels=17), ["encoder_3"]),
        (16, TiKANConfig(max_pixels=0), []),
    ],
)
def test_thresholds_decide_which_sites_have_parameters(size, tikan, sites):
    config = FortressConfig(widths=(8, 16, 32), tikan=tikan)
    described = config.describe(size)["Active TiKAN sites"]
    assert [site.partition(" (")[0] for site in described] == sites
    paths = {
        "encoder_2": "encoder.1.tikan.alpha",
        "encoder_3": "encoder.2.tikan.alpha",
        "skip_2": "decoder.1.attention.branches.2.alpha",
        "decoder_2": "decoder.1.block.tikan.alpha",
    }
    params = Network(config, 2, size).shapes["params"]
    assert {name for name in params if name.endswith("alpha")} == {paths[site] for site in sites}


def test_another_image_size_keeps_the_sites_and_crops_every_head():
    network = Network(FortressConfig(widths=(4, 4, 4, 16)), 3, 32)
    images = jax.ShapeDtypeStruct((1, 301, 509, 3), jnp.uint8)
    traced = jax.make_jaxpr(network.apply)(network.shapes, images)
    shapes = [aval.shape[1:] for aval in traced.out_avals[:3]]
    assert shapes == [(301, 509, 3), (151, 255, 3), (76, 128, 3)]
    assert "name=_spline" in str(traced)


def test_head_sum_is_eq_9():
    def outputs(head_sum):
        attention = AttentionConfig(mode="none")
        config = FortressConfig(widths=(4, 4, 4), head_sum=head_sum, attention=attention)
        network = Network(config, 2, 8)
        images = np.random.default_rng(0).integers(0, 255, (1, 8, 8, 3), np.uint8)
        return jax.jit(network.apply)(network.init(0), images)[0]

    plain, summed = outputs(()), outputs((0.4,))
    enlarged = jax.image.resize(plain.auxiliary[0], plain.logits.shape, "bilinear")
    np.testing.assert_allclose(summed.logits - plain.logits, 0.4 * enlarged, atol=1e-6)
    assert np.abs(enlarged).max() > 1e-4
