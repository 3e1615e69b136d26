"""`train`: from a config to a finished run folder."""

import itertools
import logging
from dataclasses import dataclass
from pathlib import Path

from tqdm.contrib.logging import logging_redirect_tqdm

from defectseg.config import Config
from defectseg.evaluation.protocol import Evaluation, evaluate_split
from defectseg.files import write_json
from defectseg.inference.saved_model import read_model
from defectseg.nn.devices import Devices
from defectseg.reporting.training import draw_curves, draw_samples
from defectseg.run_folder import RunFolder
from defectseg.serialisation import validated
from defectseg.training.schedule import Budget
from defectseg.training.trainer import Trainer
from input_pipeline.dataset import open_dataset
from input_pipeline.errors import UserError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    workdir: Path
    pictures: Path
    steps: int
    best_step: int | None
    minutes: float
    evaluation: Evaluation
    """Of the best model: on the validation split, or on test with `train.test_at_end`."""


def train(config: Config, workdir: str | Path | None = None) -> TrainResult:
    """Trains in `workdir` (by default `runs/<config.name>`), or resumes the run that is there."""
    config = validated(config)
    budget = Budget(config.train)
    if config.train.batch_size < (least := config.model.min_batch_size()):
        raise UserError(
            f"The model {config.model.name} needs a train.batch_size of {least} or more."
        )
    if config.data.path:
        config.data.path = str(Path(config.data.path).expanduser().resolve())
    folder = RunFolder(workdir or Path("runs") / (config.name or config.model.name))
    folder.check_config(config)
    dataset = open_dataset(config.data)
    if config.train.test_at_end and not dataset.splits.get("test"):
        raise UserError("The data has no test split. Set train.test_at_end=False.")
    devices = Devices.for_batch(config.train.batch_size)
    hardware = f"{devices}, {devices.dtype(config.train.precision)}"
    logger.info("Training %s in %s on %s.", config.model.name, folder.path, hardware)

    with folder.locked():
        folder.describe(config, dataset.record(), hardware)
        with Trainer(config, dataset, folder, devices, budget) as trainer:
            with logging_redirect_tqdm([logging.getLogger("defectseg")]):
                trainer.run()
            return _report(trainer)


def _report(trainer: Trainer) -> TrainResult:
    folder, config, position = trainer.folder, trainer.config, trainer.position
    best = read_model(folder.model).weights
    predictor = trainer.predictor(best)
    if config.train.test_at_end:
        evaluation = evaluate_split(predictor, trainer.dataset, config.data, "test")
    else:
        evaluation = trainer.validate(best)
    draw_curves(trainer.log.rows, folder.pictures / "curves.png")
    draw_samples(
        itertools.islice(trainer.validation, 64), predictor, folder.pictures / "samples.png"
    )
    minutes = position.seconds / 60
    budget = {"steps": position.step, "best_step": position.best_step, "minutes": minutes}
    write_json(folder.scores, budget | evaluation.to_plain())
    return TrainResult(
        folder.path, folder.pictures, position.step, position.best_step, minutes, evaluation
    )
