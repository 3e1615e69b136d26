"""The training loop: steps, validations and checkpoints, until the budget or patience ends."""

import contextlib
import logging
import math
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Scalar

from defectseg.config import Config
from defectseg.evaluation.protocol import Evaluation, evaluate_examples
from defectseg.inference.card import ModelCard
from defectseg.inference.runtime import predictor_factory
from defectseg.inference.saved_model import save_model
from defectseg.nn.devices import Devices
from defectseg.nn.network import Network, Weights
from defectseg.reporting.training import draw_curves
from defectseg.run_folder import RunFolder
from defectseg.training.checkpoints import Checkpoints, Position
from defectseg.training.feed import device_batches
from defectseg.training.logs import Log
from defectseg.training.losses import class_weights
from defectseg.training.progress import Progress
from defectseg.training.schedule import Budget, learning_rate
from defectseg.training.step import State, initial_state, train_step
from defectseg.training.validation import ValidationSample
from input_pipeline.dataset import Dataset
from input_pipeline.errors import UserError

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_CURVES = 60


@dataclass
class _Submitted:
    """A step that the devices may still be working on."""

    step: int
    learning_rate: float
    metrics: dict[str, Scalar]


class Trainer(contextlib.ExitStack):
    """Opens a run at its latest checkpoint, or at its start. Use it in a `with` block."""

    def __init__(
        self, config: Config, dataset: Dataset, folder: RunFolder, devices: Devices, budget: Budget
    ) -> None:
        super().__init__()
        self.config, self.dataset, self.folder = config, dataset, folder
        self.devices, self.budget = devices, budget
        data, train = config.data, config.train
        weighting = class_weights(config.loss, dataset.classes, dataset.class_pixels)
        self.card = ModelCard(dataset.classes, dataset.colours, data.image_size, data.fit)
        self.network = Network(config.model, len(dataset.classes), data.image_size)
        self.step = train_step(self.network, config, weighting, devices)
        self.predictor = predictor_factory(self.network, self.card, devices, train.precision)
        megapixels = train.val_megapixels or (6 if devices.is_cpu else 200)
        self.validation = ValidationSample(dataset.splits["val"], data, 1e6 * megapixels)
        passes = math.ceil(len(dataset.splits["train"]) / train.batch_size)
        self.steps_per_epoch = train.steps_per_epoch or max(passes, train.accumulate)

        self.checkpoints = self.enter_context(contextlib.closing(Checkpoints(folder.checkpoints)))
        self.state, self.position = self._open()
        self.log = self.enter_context(contextlib.closing(Log(folder, self.position.step)))
        budget.plan(self.steps_per_epoch, self.position.seconds, self.position.progress)
        self._saved_at = self._drawn_at = budget.seconds

    def _restore(self, step: int) -> tuple[State, Position]:
        like = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=self.devices.replicated),
            jax.eval_shape(lambda w: initial_state(self.config.train, w), self.network.shapes),
        )
        return self.checkpoints.restore(step, like)

    def _open(self) -> tuple[State, Position]:
        latest = self.checkpoints.latest()
        if latest is None:
            if self.folder.model.exists():
                raise UserError(
                    f"{self.folder.path} has a model but no checkpoints to resume from. "
                    "To start another run, give a new --workdir."
                )
            start = self.devices.jit(
                lambda weights: initial_state(self.config.train, weights),
                out_shardings=self.devices.replicated,
            )
            return start(self.network.init(self.config.seed)), Position()
        state, position = self._restore(latest)
        logger.info("%s at step %d.", "Finished" if position.finished else "Resuming", latest)
        if position.best_step is not None:
            # A kill may have come between the best checkpoint and the model made from it.
            self._save_model(self._restore(position.best_step)[0]["weights"])
        return state, position

    def _save_model(self, weights: Weights) -> None:
        save_model(self.folder.model, self.config.model, weights, self.card)

    def validate(self, weights: Weights) -> Evaluation:
        split = "val" if self.validation.is_whole else "a sample of val"
        predictor = self.predictor(weights)
        return evaluate_examples(predictor, self.validation, self.dataset, self.config.data, split)

    def run(self) -> None:
        position, train = self.position, self.config.train
        if position.finished:
            return
        batches = device_batches(self.dataset, self.config, self.devices, position.step)
        progress = Progress(self.log, train.batch_size, position.progress)
        first, waiting = position.step + 1, None
        with contextlib.closing(batches), contextlib.closing(progress):
            while not position.finished:
                # A step's numbers are read after the next is submitted, so the devices never idle.
                submitted = self._submit(next(batches))
                if position.step == first:
                    self.budget.start_schedule()
                if waiting:
                    self._read(waiting, progress, flush=False)
                waiting = submitted

                position.progress = self.budget.progress(position.step)
                position.finished = position.progress >= 1 and position.step >= train.accumulate
                validate = position.finished or position.step % self.steps_per_epoch == 0
                if (
                    validate
                    or self.budget.seconds - self._saved_at >= 60 * train.checkpoint_minutes
                ):
                    self._read(waiting, progress, flush=True)
                    waiting = None
                    if validate:
                        self._end_epoch()
                    self._save()
                    progress.restart()

    def _submit(self, batch: dict[str, jax.Array]) -> _Submitted:
        number = self.position.step
        rate = learning_rate(self.config.train, self.budget.progress(number + 0.5))
        self.state, metrics = self.step(
            self.state, batch, np.int32(self.config.seed), np.int32(number), np.float32(rate)
        )
        self.position.step += 1
        return _Submitted(self.position.step, rate, metrics)

    def _read(self, done: _Submitted, progress: Progress, *, flush: bool) -> None:
        values = {f"train/{name}": float(value) for name, value in done.metrics.items()}
        if not all(map(math.isfinite, values.values())):
            raise self._diverged("loss or its gradient", done.step)
        values |= {"train/learning_rate": done.learning_rate, "seconds": self.budget.seconds}
        progress.add(done.step, self.budget.progress(done.step), values, flush=flush)

    def _diverged(self, what: str, step: int) -> UserError:
        latest = self.checkpoints.latest()
        kept = "" if latest is None else f" The checkpoint of step {latest} is intact."
        return UserError(
            f"The {what} is not finite at step {step}.{kept} In a new --workdir, try a lower "
            "train.learning_rate, a train.clip_norm, or train.precision=float32."
        )

    def _end_epoch(self) -> None:
        position, patience = self.position, self.config.train.patience
        scores = self.validate(self.state["weights"]).scores
        # No defect present and none predicted leaves only the background to judge by.
        f1 = (scores.f1 or 0.0) if scores.foreground_f1 is None else scores.foreground_f1
        position.validations_since_best = (
            0 if f1 > position.best_f1 else position.validations_since_best + 1
        )
        if f1 >= position.best_f1:
            position.best_f1, position.best_step = f1, position.step
        means = ("foreground_f1", "foreground_miou", "f1", "miou")
        self.log.write(
            position.step,
            {f"val/{name}": getattr(scores, name) for name in means}
            | {f"val/iou/{name}": row.iou for name, row in scores.classes.items()}
            | {"seconds": self.budget.seconds},
        )
        best = " (best)" if position.best_step == position.step else ""
        logger.info("Step %d: validation foreground F1 %.3f%s", position.step, f1, best)
        if patience and position.validations_since_best >= patience:
            logger.info("Stopping early: no better F1 in %d validations.", patience)
            position.finished = True
        if self.budget.seconds - self._drawn_at >= _SECONDS_BETWEEN_CURVES:
            draw_curves(self.log.rows, self.folder.pictures / "curves.png")
            self._drawn_at = self.budget.seconds

    def _save(self) -> None:
        # A step's loss comes from the weights before it, so the last update is still unchecked.
        if not all(np.isfinite(a).all() for a in jax.tree.leaves(self.state["weights"])):
            raise self._diverged("model", self.position.step)
        self.position.seconds = self.budget.seconds
        self.checkpoints.save(self.state, self.position)
        if self.position.best_step == self.position.step:
            self._save_model(self.state["weights"])
        self._saved_at = self.budget.seconds
