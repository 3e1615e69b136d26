"""Puts a JAX network behind the `Predictor`, which knows nothing of JAX."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Scalar, UInt8

from defectseg.config import Precision
from defectseg.inference.card import ModelCard
from defectseg.inference.predictor import Predictor
from defectseg.inference.saved_model import read_model
from defectseg.nn.devices import Devices
from defectseg.nn.network import Network, Weights
from defectseg.registry import import_models

# Pixels in one device's share of a batch. A CPU is fastest while the maps stay in its cache.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 256**2, 16 * 256**2


def probabilities(
    network: Network,
    weights: Weights,
    threshold: float | Scalar,
    tiles: UInt8[Array, "b s s 3"],
    dtype: jax.typing.DTypeLike = jnp.float32,
) -> Float32[Array, "b s s classes"]:
    """What a saved model computes. The threshold moves the background's odds, so that the most
    probable class is always the predicted one."""
    logits = network.apply(weights, tiles, dtype)[0].logits
    is_background = np.arange(network.num_classes) == 0
    return jax.nn.softmax(logits + is_background * jnp.log(threshold / (1 - threshold)))


def predictor_factory(
    network: Network, card: ModelCard, devices: Devices, precision: Precision
) -> Callable[..., Predictor]:
    """Makes predictors for any weights and threshold. They share one compiled function."""
    precision = card.precision if precision == "auto" else precision
    function = functools.partial(probabilities, network, dtype=devices.dtype(precision))
    whole = devices.replicated
    forward = devices.jit(function, precision, in_shardings=(whole, whole, devices.by_batch))
    pixels = _CPU_PIXELS if devices.is_cpu else _ACCELERATOR_PIXELS
    batch_size = len(devices.all) * min(max(pixels // card.image_size**2, 1), 64)

    def with_weights(weights: Weights, threshold: float = card.threshold) -> Predictor:
        placed = jax.device_put((weights, np.float32(threshold)), whole)
        own = dataclasses.replace(card, threshold=threshold)
        return Predictor(lambda tiles: forward(*placed, tiles), own, batch_size)

    return with_weights


def load(
    run: str | Path, *, models: str | Path | None = None, precision: Precision = "auto"
) -> Predictor:
    """The best model of a run folder, or a model folder, on all local devices.

    `models` is the Python file that registers the architecture, where it is your own.
    """
    import_models(models)
    saved = read_model(Path(run))
    return predictor_factory(saved.network, saved.card, Devices(), precision)(saved.weights)
