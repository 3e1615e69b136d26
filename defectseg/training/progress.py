"""What a run tells people as it trains: a progress bar, and the rows of its log."""

import statistics
import time

from tqdm.auto import tqdm

from defectseg.evaluation.metrics import Scores
from defectseg.training.logs import Log

_STEPS_PER_ROW = 10
_SECONDS_BETWEEN_CURVES = 60


class Progress:
    """Without a log, as on every host but the first, it shows and writes nothing."""

    def __init__(self, log: Log | None, batch_size: int, progress: float) -> None:
        self._log, self._batch_size = log, batch_size
        self._losses: list[float] = []
        self._since = self._drawn_at = time.monotonic()
        self._bar = tqdm(
            total=1.0,
            initial=progress,
            bar_format="{percentage:3.0f}%|{bar:20}| {remaining} left{postfix}",
            postfix="compiling",
            smoothing=0.05,
            mininterval=1,
            disable=log is None,
        )

    def add_step(
        self, step: int, progress: float, values: dict[str, float], *, flush: bool
    ) -> None:
        """Counts a finished step. Every tenth becomes a row, with the mean loss since the last."""
        self._losses.append(values["train/loss"])
        speed = len(self._losses) * self._batch_size / max(time.monotonic() - self._since, 1e-9)
        loss = statistics.fmean(self._losses)
        self._bar.set_postfix_str(f"step {step}, loss {loss:.3f}, {speed:.1f} images/s", False)
        self._bar.update(progress - self._bar.n)
        if flush or step % _STEPS_PER_ROW == 0:
            if self._log:
                self._log.write(
                    step, values | {"train/loss": loss, "train/images_per_second": speed}
                )
            self.restart()

    def add_validation(self, step: int, seconds: float, scores: Scores) -> None:
        if self._log is None:
            return
        means = ("foreground_f1", "foreground_miou", "f1", "miou")
        self._log.write(
            step,
            {f"val/{name}": getattr(scores, name) for name in means}
            | {f"val/iou/{name}": row.iou for name, row in scores.classes.items()}
            | {"seconds": seconds},
        )
        if time.monotonic() - self._drawn_at >= _SECONDS_BETWEEN_CURVES:
            self._log.draw()
            self._drawn_at = time.monotonic()

    def restart(self) -> None:
        """Leaves the time since the last row, such as a validation's, out of the speed."""
        self._losses.clear()
        self._since = time.monotonic()

    def close(self) -> None:
        self._bar.close()
