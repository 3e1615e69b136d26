"""Times FORTRESS with our convolutions and with XLA's stock ones, interleaved in one run.

python -m benchmarks.lowering
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable

import jax
import numpy as np

from defectseg import Config, TrainConfig
from defectseg.nn.devices import Devices
from defectseg.nn.lowering import stock_lowering
from defectseg.nn.network import Network
from defectseg.runtime import tune_process
from defectseg.training.step import initial_state, train_step
from fortress_jax.config import FortressConfig

_WARM_UP_CALLS = 2


def _tasks(size: int, batch_size: int) -> dict[str, Callable[[], object]]:
    """A float32 train step and a one-image prediction, compiled with the current lowering."""
    train = TrainConfig(batch_size=batch_size, accumulate=1, precision="float32")
    config, devices = Config(FortressConfig(), train=train), Devices(jax.local_devices()[:1])
    network, random = Network(config.model, 2, size), np.random.default_rng(0)
    images = random.integers(0, 256, (batch_size, size, size, 3), np.uint8)
    batch = jax.device_put({"image": images, "mask": images[..., 0] // 128}, devices.by_batch)
    arguments = batch, np.int32(0), np.int32(0), np.float32(1e-4)
    state = jax.device_put(initial_state(train, network.init(0)), devices.replicated)
    step = train_step(network, config, np.ones(2, np.float32), devices)
    compiled_step = step.lower(state, *arguments).compile()
    forward = devices.jit(lambda weights, x: jax.nn.softmax(network.apply(weights, x)[0].logits))
    compiled_forward = forward.lower(state["weights"], images[:1]).compile()

    def one_step() -> object:
        nonlocal state
        state, metrics = compiled_step(state, *arguments)
        return state, metrics

    return {"train": one_step, "predict": lambda: compiled_forward(state["weights"], images[:1])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch_size", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    tune_process()

    contenders = []
    for lowering in (contextlib.nullcontext, stock_lowering):
        with lowering():
            contenders.append(_tasks(args.size, args.batch_size))
    for task in ("train", "predict"):
        times: list[list[float]] = [[], []]
        for _ in range(_WARM_UP_CALLS + args.repeats):
            for tasks, samples in zip(contenders, times, strict=True):
                start = time.perf_counter()
                jax.block_until_ready(tasks[task]())
                samples.append(1000 * (time.perf_counter() - start))
        ours, stock = (statistics.median(samples[_WARM_UP_CALLS:]) for samples in times)
        print(f"{task}: ours {ours:.0f} ms, stock {stock:.0f} ms, {stock / ours:.1f}x")


if __name__ == "__main__":
    main()
