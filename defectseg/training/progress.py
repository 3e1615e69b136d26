"""What a person sees while a run trains, and the training rows of its log."""

import statistics
import time

from tqdm.auto import tqdm

from defectseg.training.logs import Log

_STEPS_PER_ROW = 10


class Progress:
    def __init__(self, log: Log, batch_size: int, progress: float) -> None:
        self._log, self._batch_size = log, batch_size
        self._losses: list[float] = []
        self._since = time.monotonic()
        self._bar = tqdm(
            total=1.0,
            initial=progress,
            bar_format="{percentage:3.0f}%|{bar:20}| {remaining} left{postfix}",
            postfix="compiling",
            smoothing=0.05,
            mininterval=1,
        )

    def add(self, step: int, progress: float, values: dict[str, float], *, flush: bool) -> None:
        """Counts a finished step. Every tenth becomes a row, with the mean loss since the last."""
        self._losses.append(values["train/loss"])
        speed = len(self._losses) * self._batch_size / max(time.monotonic() - self._since, 1e-9)
        loss = statistics.fmean(self._losses)
        self._bar.set_postfix_str(f"step {step}, loss {loss:.3f}, {speed:.1f} images/s", False)
        self._bar.update(progress - self._bar.n)
        if flush or step % _STEPS_PER_ROW == 0:
            self._log.write(step, values | {"train/loss": loss, "train/images_per_second": speed})
            self.restart()

    def restart(self) -> None:
        """Leaves the time since the last row, such as a validation's, out of the speed."""
        self._losses.clear()
        self._since = time.monotonic()

    def close(self) -> None:
        self._bar.close()
