"""How far through its budget a run is, and the learning rate there."""

import math
import time
from collections.abc import Callable

from defectseg.config import TrainConfig


def learning_rate(config: TrainConfig, progress: float) -> float:
    """Linear warm-up, then cosine annealing with restarts, at `progress` from 0 to 1.

    The warm-up is the start of the first period, so the paper's 50 epochs are two whole periods
    and end annealed.
    """
    epoch = progress * config.epochs
    if epoch < config.warmup_epochs:
        return config.learning_rate * epoch / config.warmup_epochs
    period = config.restart_epochs or config.epochs
    restart = period * max(math.ceil(epoch / period) - 1, 0)
    start, end = max(restart, config.warmup_epochs), min(restart + period, config.epochs)
    cosine = (1 + math.cos(math.pi * (epoch - start) / (end - start))) / 2
    return config.min_learning_rate + (config.learning_rate - config.min_learning_rate) * cosine


class Budget:
    """A limit in steps, in time, or both. The clock runs from construction."""

    def __init__(self, config: TrainConfig, clock: Callable[[], float] = time.monotonic) -> None:
        self._config, self._clock, self._started = config, clock, clock()
        self._steps = math.inf
        self._anchor_progress = 0.0
        self._anchor_seconds: float | None = None

    def plan(self, steps_per_epoch: int, seconds: float = 0, progress: float = 0) -> None:
        """Sets the length of the run, and what earlier attempts at it have used."""
        config = self._config
        if config.max_steps or not config.max_minutes:
            self._steps = config.max_steps or config.epochs * steps_per_epoch
        self._started -= seconds
        self._anchor_progress = progress

    def start_schedule(self) -> None:
        """Spreads the rest of the schedule over the time left, so compiling skips no warm-up."""
        self._anchor_seconds = self.seconds

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    def progress(self, steps: float) -> float:
        by_time = self._anchor_progress if self._config.max_minutes else 0.0
        if self._config.max_minutes and self._anchor_seconds is not None:
            left = 60 * self._config.max_minutes - self._anchor_seconds
            used = (self.seconds - self._anchor_seconds) / left if left > 0 else 1
            by_time += (1 - by_time) * used
        return min(max(steps / self._steps, by_time), 1.0)
