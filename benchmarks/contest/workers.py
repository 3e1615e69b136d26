"""Processes that hold contenders and take turns. An allocator setting is process-wide."""

import multiprocessing
import os
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from benchmarks.contest.case import Answer, Contender
from defectseg.runtime import tune_process

# A turn repeats a short call for this long, after one that is not timed.
_TURN_SECONDS = 0.5
# Thread pools spin for a while after their work, on the cores that the next contender needs.
_PAUSE_SECONDS = 0.15

_contenders: dict[str, Contender] = {}


def _tune() -> None:
    tune_process()
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # PyTorch's way to ask for huge pages.


def _call(function: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(function)(*arguments)


def _build(name: str, function: str, *arguments: Any) -> tuple[str, Answer, float]:
    try:
        contender = _contenders[name] = _call(function, *arguments)
    except RuntimeError as error:
        # A compiler's own exceptions cannot be unpickled, which would end this process.
        raise RuntimeError(str(error)) from error
    answer, contender.answer = contender.answer, {}
    contender.rest()
    return contender.precision, answer, contender.first_call_s


def _seconds_a_call(contender: Contender, calls: int) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        contender.call()
    contender.wait()
    return (time.perf_counter() - began) / calls


def turn(contender: Contender) -> float:
    """Milliseconds a call. Calls queue on an accelerator, as they do in a real run."""
    seconds = _seconds_a_call(contender, 1)
    if seconds < _TURN_SECONDS:
        seconds = _seconds_a_call(contender, max(int(_TURN_SECONDS / seconds), 1))
    contender.rest()
    return 1000 * seconds


def _turn(name: str) -> float:
    return turn(_contenders[name])


def _forget(name: str) -> None:
    del _contenders[name]


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Worker(ProcessPoolExecutor):
    """One new process. Functions are named as "module:function", so that only it imports them."""

    def __init__(self, *, tuned: bool) -> None:
        context = multiprocessing.get_context("spawn")
        super().__init__(1, context, initializer=_tune if tuned else None)

    def call(self, function: str, *arguments: Any) -> Any:
        return self.submit(_call, function, *arguments).result()

    def enter(self, name: str, function: str, *arguments: Any) -> "Entry":
        """Builds the `Contender` that the function returns, and keeps it."""
        return Entry(name, self, *self.submit(_build, name, function, *arguments).result())


@dataclass
class Entry:
    """A contender in its worker, and its times so far."""

    name: str
    worker: Worker
    precision: str
    answer: Answer
    first_call_s: float
    turns_ms: list[float] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)

    @property
    def ms(self) -> float:
        return statistics.median(self.turns_ms)

    def take_turn(self) -> None:
        time.sleep(_PAUSE_SECONDS)
        self.turns_ms.append(self.worker.submit(_turn, self.name).result())

    def retire(self) -> None:
        self.worker.submit(_forget, self.name).result()

    def to_plain(self) -> dict[str, Any]:
        fields = ("name", "precision", "ms", "turns_ms", "first_call_s", "errors")
        return {name: getattr(self, name) for name in fields}


def interleave(entries: Iterable[Entry], rounds: int) -> None:
    """Times each once a round, so that a machine's slow minute slows all. Earlier turns were not
    side by side, and are forgotten."""
    order = list(entries)
    for entry in order:
        entry.turns_ms.clear()
    for _ in range(rounds):
        for entry in order:
            entry.take_turn()
        order.append(order.pop(0))
