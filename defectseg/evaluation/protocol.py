"""Scoring a model on a split, through the same predictor that `predict` uses."""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from defectseg.config import Precision
from defectseg.evaluation.metrics import Scores, confusion_matrix, score
from defectseg.inference.predictor import Predictor
from defectseg.inference.runtime import load
from defectseg.run_folder import RunFolder
from input_pipeline.config import DataConfig
from input_pipeline.dataset import Dataset, Example, open_dataset
from input_pipeline.errors import UserError


@dataclass(frozen=True)
class Evaluation:
    """Scores, with what they were measured on."""

    data: str
    split: str
    images: int
    protocol: str
    scores: Scores

    def to_plain(self) -> dict[str, Any]:
        fields = asdict(self)
        scores = fields.pop("scores")
        return fields | scores


def evaluate_examples(
    predictor: Predictor,
    examples: Iterable[Example],
    dataset: Dataset,
    data: DataConfig,
    split: str,
) -> Evaluation:
    truths: collections.deque[np.ndarray] = collections.deque()

    def images() -> Iterator[np.ndarray]:
        for example in examples:
            truths.append(example.mask)
            yield example.image

    card, count = predictor.card, 0
    confusion = np.zeros((len(card.classes),) * 2, np.int64)
    for prediction in predictor.predict_many(images()):
        confusion += confusion_matrix(truths.popleft(), prediction.mask, len(card.classes))
        count += 1
    size = f"{card.image_size}x{card.image_size}"
    seen = f"tiles of {size}" if card.fit == "crop" else f"photos resized to {size}"
    return Evaluation(
        data="generated images" if dataset.generated else data.path or data.name,
        split=split,
        images=count,
        protocol=f"predicted from {seen}; pixels pooled at the labels' own resolution",
        scores=score(confusion, card.classes, dataset.importance),
    )


def evaluate_split(
    predictor: Predictor, dataset: Dataset, data: DataConfig, split: str
) -> Evaluation:
    examples = dataset.splits.get(split)
    if not examples:
        usable = ", ".join(name for name, other in dataset.splits.items() if len(other))
        raise UserError(f"The data has no {split} photos. Choose --split from: {usable}.")
    indices = tqdm(
        range(len(examples)), f"Scoring {split}", unit="photo", leave=False, disable=None
    )
    return evaluate_examples(predictor, (examples[i] for i in indices), dataset, data, split)


def evaluate(
    run: str | Path,
    data: str | Path | None = None,
    split: str = "test",
    *,
    models: str | Path | None = None,
    precision: Precision = "auto",
) -> Evaluation:
    """Scores a run's best model on a split of its own data, or of the folder `data`."""
    folder = RunFolder.existing(run)
    predictor = load(folder.path, models=models, precision=precision)
    config = folder.config().data
    if data is not None:
        config.path = str(data)
        if config.name == "synthetic":
            config.name = "folder"
    return evaluate_split(predictor, open_dataset(config, folder.data_record()), config, split)
