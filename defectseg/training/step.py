"""One training step: a pure function of the state, the batch and the step's number."""

from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, Scalar

from defectseg.config import Config, TrainConfig
from defectseg.nn.devices import Devices
from defectseg.nn.network import Network, Weights
from defectseg.training.losses import total_loss


class State(TypedDict):
    weights: Weights
    optimiser: Any


def optimiser(config: TrainConfig) -> optax.GradientTransformation:
    """AdamW at a learning rate of 1. The step scales it, since a time budget sets the rate."""
    adamw = optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.adamw(1.0, config.beta1, config.beta2, weight_decay=config.weight_decay),
    )
    if config.accumulate == 1:
        return adamw
    return optax.MultiSteps(adamw, config.accumulate).gradient_transformation()


def initial_state(config: TrainConfig, weights: Weights) -> State:
    return State(
        weights=weights, optimiser=optimiser(config).init(ravel_pytree(weights["params"])[0])
    )


def train_step(
    network: Network, config: Config, class_weights: Float[np.ndarray, " k"], devices: Devices
) -> jax.stages.Wrapped:
    """`(state, batch, seed, step, learning_rate) -> (state, metrics)`. It consumes the state."""
    dtype, update = devices.dtype(config.train.precision), optimiser(config.train).update

    def step(
        state: State,
        batch: dict[str, Array],
        seed: Int[Array, ""],
        number: Int[Array, ""],
        learning_rate: Scalar,
    ) -> tuple[State, dict[str, Scalar]]:
        key = jax.random.fold_in(jax.random.key(seed), number)
        updates_made = number // config.train.accumulate

        def loss_of(params: dict[str, Array]) -> tuple[Scalar, dict[str, Array]]:
            weights = Weights(params=params, stats=state["weights"]["stats"])
            outputs, stats = network.apply(weights, batch["image"], dtype, key)
            weighting = jnp.asarray(class_weights)
            return total_loss(outputs, batch["mask"], weighting, config.loss, updates_made), stats

        params = state["weights"]["params"]
        (loss, stats), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
        # One vector for the optimiser, in place of several kernels for each of hundreds of arrays.
        (values, unravel), gradient = ravel_pytree(params), ravel_pytree(gradients)[0]
        change, moments = update(gradient, state["optimiser"], values)
        weights = Weights(params=unravel(values + learning_rate * change), stats=stats)
        metrics = {"loss": loss, "gradient_norm": jnp.linalg.norm(gradient)}
        return State(weights=weights, optimiser=moments), metrics

    whole = devices.replicated
    return devices.jit(
        step,
        config.train.precision,
        in_shardings=(whole, devices.by_batch, whole, whole, whole),
        out_shardings=whole,
        donate_argnums=0,
    )
