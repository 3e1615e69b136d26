"""Scores weights during a run. Each host predicts its share of the photos on its own devices."""

import dataclasses

import jax
import numpy as np

from defectseg.config import Config
from defectseg.evaluation.metrics import score
from defectseg.evaluation.protocol import Evaluation, evaluate_examples
from defectseg.inference.card import ModelCard
from defectseg.inference.runtime import predictor_factory
from defectseg.nn.devices import Devices
from defectseg.nn.network import Network, Weights
from defectseg.training.hosts import Hosts
from defectseg.training.validation import ValidationSample
from input_pipeline.dataset import Dataset, Split


class Scorer:
    def __init__(
        self,
        network: Network,
        card: ModelCard,
        dataset: Dataset,
        config: Config,
        hosts: Hosts,
        megapixels: float,
    ) -> None:
        self._dataset, self._data, self._hosts = dataset, config.data, hosts
        self.predictor = predictor_factory(network, card, Devices(), config.train.precision)
        self.validation = ValidationSample(dataset.splits["val"], config.data, 1e6 * megapixels)

    def validate(self, weights: Weights) -> Evaluation:
        parts = "tiles" if self._data.fit == "crop" else "photos"
        name = "val" if self.validation.is_whole else f"a defect-rich sample of val {parts}"
        return self._score(weights, self.validation, name)

    def test(self, weights: Weights) -> Evaluation:
        return self._score(weights, self._dataset.splits["test"], "test")

    def _score(self, weights: Weights, examples: Split | ValidationSample, name: str) -> Evaluation:
        dataset, hosts = self._dataset, self._hosts
        share = (examples[i] for i in range(hosts.index, len(examples), hosts.count))
        predictor = self.predictor(jax.device_get(weights))
        own = evaluate_examples(predictor, share, dataset, self._data, name)
        confusion = hosts.sum(np.ravel(own.scores.confusion)).reshape(len(dataset.classes), -1)
        scores = score(confusion, dataset.classes, dataset.importance)
        return dataclasses.replace(own, images=len(examples), scores=scores)
