"""Which trials a sweep needs, and where each keeps its run and its record."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from defectseg.config import Config
from defectseg.files import read_json, write_json
from defectseg.run_folder import RunFolder
from defectseg.serialisation import validated
from defectseg.sweeps.config import Variant
from defectseg.sweeps.identity import network_identity
from input_pipeline.config import AugmentConfig, InjectionConfig
from input_pipeline.dataset import Dataset, open_dataset
from input_pipeline.errors import UserError
from input_pipeline.sources import digest_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One variant with one seed."""

    variant: Variant
    config: Config
    dataset: Dataset
    run: Path
    same_as: str | None
    """The earlier variant that trains the same network in the same way. The run is that one's."""

    def record(self) -> dict[str, Any]:
        path = self.run.with_suffix(".json")
        return read_json(path) if path.exists() else {"status": "waiting", "attempts": 0}

    def write_record(self, **record: Any) -> None:
        write_json(self.run.with_suffix(".json"), record)


def plan(variants: Sequence[Variant], seeds: Sequence[int], workdir: Path) -> list[Trial]:
    """Refuses a folder whose trials had another config or other data."""
    datasets: dict[str, Dataset] = {}
    firsts: list[tuple[Any, str]] = []
    trials = []
    for variant in variants:
        config = variant.config
        files = replace(config.data, augment=AugmentConfig(), injection=InjectionConfig())
        if repr(files) not in datasets:
            datasets[repr(files)] = open_dataset(files)
        dataset = datasets[repr(files)]
        identity = _identity(variant.name, config, dataset)
        same_as = next((name for other, name in firsts if other == identity), None)
        if same_as is None:
            firsts.append((identity, variant.name))
        folder = workdir / "trials" / _folder_name(same_as or variant.name)
        for seed in seeds:
            run = folder / f"seed-{seed}"
            trials.append(Trial(variant, _of_trial(config, seed, run), dataset, run, same_as))
            if same_as is None:
                _check(trials[-1])
    return trials


def _of_trial(config: Config, seed: int, run: Path) -> Config:
    config = validated(replace(config, seed=seed))
    config.train.test_at_end = False  # The sweep scores the test split itself.
    if shared := config.train.checkpoint_dir:
        config.train.checkpoint_dir = f"{shared.rstrip('/')}/{run.parent.name}/{run.name}"
    if config.init_from:  # As the run records it.
        config.init_from = str(Path(config.init_from).expanduser().resolve())
    return config


def _identity(name: str, config: Config, dataset: Dataset) -> Any:
    try:
        network = network_identity(config.model, len(dataset.classes), config.data.image_size)
    except Exception:  # Its trials meet the same fault, and record it.
        logger.debug("The variant %r cannot be built.", name, exc_info=True)
        return name
    return network, vars(config) | {"model": None}


def _folder_name(variant: str) -> str:
    """Readable, and different for names that differ only in case or punctuation."""
    return "-".join([*re.findall(r"[a-z0-9_]+", variant.lower()[:60]), digest_of(variant)[:6]])


def _check(trial: Trial) -> None:
    folder = RunFolder(trial.run)
    if not (folder.description.exists() and folder.has_progress()):
        if trial.record()["status"] == "done":
            logger.info("The run %s is gone, so it is trained again.", trial.run)
            trial.write_record(status="waiting", attempts=0)
        return
    folder.check_config(trial.config)
    record = folder.data_record()
    if (record["signature"], record["test_signature"]) != trial.dataset.signatures:
        raise UserError(
            f"{trial.run} was trained on other photos or labels. For this data, give a new "
            "--workdir."
        )
