"""The PyTorch baseline is our network, loss and optimiser."""

import dataclasses
import functools

import numpy as np
import pytest

pytest.importorskip("torch", reason="needs PyTorch, which only the benchmarks use")

from benchmarks.contest import equality, ours
from benchmarks.contest.case import Case, Variant, config_of
from benchmarks.pytorch import contenders
from ccsn_jax.config import CCSNConfig, ODConvConfig
from fortress_jax.config import FortressConfig, TiKANConfig
from input_pipeline.errors import UserError

MODELS = {
    # A narrow grid, so that inputs fall in every interval and beyond both ends.
    "fortress": FortressConfig(
        widths=(4, 8, 16), tikan=TiKANConfig(min_channels=8, layers=1, grid_range=1.0)
    ),
    "ccsn": CCSNConfig((4, 6), (6, 5)),
    "ccsn-layer": CCSNConfig((4,), (5,), odconv=ODConvConfig(norm="layer")),
}
VARIANTS = [
    Variant(),
    Variant(tuned=True, channels_last=True),
    Variant(tuned=True, channels_last=True, by_image=True),
]


@functools.cache
def prepared(model, task):
    case = Case(config_of(MODELS[model]), task, batch_size=4, size=32, classes=3)
    start = ours.start(case)
    if task == "infer":
        start.weights |= contenders.calibrated(case, start)
    return case, start, getattr(ours, task)(case, start, "float32").answer


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("task", ["train", "infer"])
@pytest.mark.parametrize("model", MODELS)
def test_the_same_weights_give_the_same_outputs_and_gradients(model, task, variant):
    case, start, expected = prepared(model, task)
    answer = getattr(contenders, task)(case, start, variant, "cpu").answer
    errors = equality.check(expected, answer, equality.FLOAT32 | {"gradients": 2e-3}, "PyTorch")
    assert set(errors) == (
        {"loss", "gradients", "statistics"} if task == "train" else {"probabilities"}
    )


@pytest.mark.parametrize("task", ["train", "infer"])
@pytest.mark.parametrize("model", ["fortress", "ccsn"])
def test_bfloat16_is_near_and_not_the_same(model, task):
    case, start, expected = prepared(model, task)
    answer = getattr(contenders, task)(case, start, Variant("bfloat16", True, True), "cpu").answer
    assert max(equality.check(expected, answer, equality.ROUGH, "PyTorch").values()) > 1e-5


@pytest.mark.parametrize("task", ["train", "infer"])
def test_one_flipped_kernel_at_the_deepest_level_is_noticed(task):
    case, start, expected = prepared("fortress", task)
    name = "encoder.2.first.conv.depthwise.kernel"
    faulty = dataclasses.replace(
        start, weights=start.weights | {name: start.weights[name][::-1].copy()}
    )
    answer = getattr(contenders, task)(case, faulty, Variant(), "cpu").answer
    with pytest.raises(equality.NotEqual):
        equality.check(expected, answer, equality.FLOAT32, "PyTorch")


def test_later_steps_follow_the_same_optimiser_and_decay_of_supervision():
    config = config_of(FortressConfig(widths=(4, 4, 4), tikan=TiKANConfig(max_pixels=0)))
    config.train.learning_rate, config.train.weight_decay = 1e-2, 3.0
    config.loss.auxiliary_decay = 2.0
    case = Case(config, "train", batch_size=2, size=16)
    start = ours.start(case)
    steps = [ours.train(case, start, "float32")]
    steps += [contenders.train(case, start, variant, "cpu") for variant in VARIANTS[:2]]
    expected, *actual = [[float(step.call()) for _ in range(4)] for step in steps]
    np.testing.assert_allclose(actual, [expected] * 2, rtol=1e-3)


def test_another_architecture_is_refused():
    case = Case(config_of(CCSNConfig((4,), (5,), block="conv")), "infer", 1, 16)
    with pytest.raises(UserError, match="another architecture"):
        contenders.infer(case, ours.start(case), Variant(), "cpu")
