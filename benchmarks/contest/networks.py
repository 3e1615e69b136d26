"""The rows that set our networks against PyTorch's: train step, inference and peak memory."""

import contextlib
import dataclasses
import itertools
import logging
from dataclasses import dataclass
from typing import Literal

from benchmarks.contest import equality
from benchmarks.contest.case import Case, Row, Start, Variant
from benchmarks.contest.machine import Machine
from benchmarks.contest.workers import Entry, Worker, interleave

logger = logging.getLogger(__name__)

OURS, TORCH = "benchmarks.contest.ours", "benchmarks.pytorch.contenders"
# An eager variant this much slower than the fastest of its precision is timed no further.
_FAR_OFF = 1.3
# Our kept buffers take a few steps to stop growing.
_MEMORY_STEPS = 3


@dataclass(frozen=True)
class Effort:
    rounds: int
    compiles: Literal["all", "one", "none"] = "all"
    """With `torch.compile`: each precision and mode, or only the last of both."""
    stock: bool = False
    """Also times our network on XLA's stock convolutions."""


def starting_point(case: Case, ours: Worker, torch: Worker) -> Start:
    start = ours.call(f"{OURS}:start", case)
    if case.task == "infer":
        start.weights |= torch.call(f"{TORCH}:calibrated", case, start)
    return start


def _peak_mb(worker: Worker, side: str, machine: Machine) -> int:
    on_host = machine.platform == "cpu"
    function = "benchmarks.contest.workers:peak_resident_bytes"
    return worker.call(function if on_host else f"{side}:peak_device_bytes") // 10**6


def _heading(case: Case, machine: Machine) -> Row:
    return {
        "model": case.config.model.name,
        "task": case.task,
        "batch_size": case.batch_size,
        "size": case.size,
        "platform": machine.platform,
    }


def named(prefix: str, entry: Entry) -> Row:
    return {
        f"{prefix}_ms": entry.ms,
        f"{prefix}_precision": entry.precision,
        f"{prefix}_variant": entry.name,
        f"{prefix}_first_call_s": entry.first_call_s,
    }


def _least(entry: Entry) -> float:
    return min(entry.turns_ms)


class _Baseline:
    """PyTorch's variants, each checked against our float32 answer before it is timed."""

    def __init__(self, case: Case, machine: Machine, start: Start, reference: Entry) -> None:
        self.case, self.machine, self.start, self.reference = case, machine, start, reference
        self.entries: dict[Variant, Entry] = {}
        self.failures: list[str] = []

    def enter(self, variant: Variant, worker: Worker) -> Entry:
        function, device = f"{TORCH}:{self.case.task}", self.machine.torch_device
        entry = worker.enter(str(variant), function, self.case, self.start, variant, device)
        exact = entry.precision == "float32" and entry.answer.keys() == self.reference.answer.keys()
        limits = equality.FLOAT32 if exact else equality.ROUGH
        entry.errors = equality.check(self.reference.answer, entry.answer, limits, entry.name)
        entry.answer = {}
        for _ in range(1 + variant.tuned):  # One unlucky turn should not rule a variant out.
            entry.take_turn()
        logger.info("  PyTorch, %s: %.1f ms at first", entry.name, _least(entry))
        self.entries[variant] = entry
        return entry

    def attempt(self, variant: Variant, worker: Worker) -> None:
        try:
            self.enter(variant, worker)
        except (RuntimeError, equality.NotEqual) as error:  # Such as no memory, or no compiler.
            reason = str(error).strip().partition("\n")[0]
            self.failures.append(f"PyTorch's {variant}, which failed ({reason})")
            logger.warning("  %s", self.failures[-1])

    def search(self, worker: Worker, compiles: str) -> list[Entry]:
        """Tries the tuned variants, and returns those that may win."""
        forms = [(False, False), (True, False)]
        if self.case.config.model.name == "ccsn" and self.case.batch_size > 1:
            forms.append((True, True))
        modes = ["default", "reduce-overhead"] if self.machine.platform == "gpu" else ["default"]
        precisions, close = ("float32", "bfloat16")[: 1 + self.machine.torch_bfloat16], []
        wanted = list(itertools.product(precisions, modes))
        wanted = {"all": wanted, "one": wanted[-1:], "none": []}[compiles]
        for precision in precisions:
            tried = [Variant(precision, True, *form) for form in forms]  # type: ignore[arg-type]
            for variant in tried:
                self.attempt(variant, worker)
            # Compiling takes minutes, so only the fastest form gets it.
            candidates = [variant for variant in tried if variant in self.entries]
            for mode in modes:
                if candidates and (precision, mode) in wanted:
                    eager = min(candidates, key=lambda variant: _least(self.entries[variant]))
                    tried.append(dataclasses.replace(eager, compile_mode=mode))  # type: ignore[arg-type]
                    self.attempt(tried[-1], worker)
            entries = {v: self.entries[v] for v in tried if v in self.entries}
            for variant, entry in entries.items():
                # A compiled form's first turns came minutes after the others', so they don't count.
                eager_ms = min(_least(self.entries[other]) for other in candidates)
                if variant.compile_mode or _least(entry) <= _FAR_OFF * eager_ms:
                    close.append(entry)
                else:
                    entry.retire()
        return close


def speed_row(case: Case, machine: Machine, effort: Effort) -> Row:
    with contextlib.ExitStack() as stack:
        # Each of ours has a process of its own, since it adjusts the allocator to its step.
        def new_worker(tuned: bool = True) -> Worker:
            return stack.enter_context(Worker(tuned=tuned))

        first, tuned, function = new_worker(), new_worker(), f"{OURS}:{case.task}"
        start = starting_point(case, first, tuned)
        ours = reference = first.enter("ours", function, case, start, "auto")
        own = [ours]
        if ours.precision != "float32":
            reference = new_worker().enter("ours, float32", function, case, start, "float32")
            own.append(reference)
        if effort.stock:
            own.append(new_worker().enter("ours, stock XLA", function, case, start, "auto", True))
        for entry in own:
            entry.errors = equality.check(
                reference.answer, entry.answer, equality.ROUGH, entry.name
            )
            entry.take_turn()
            logger.info("  %s: %.1f ms at first", entry.name, entry.ms)

        baseline, finalists = _Baseline(case, machine, start, reference), []
        if machine.platform != "tpu":
            finalists = [baseline.enter(Variant(), new_worker(tuned=False))]
            finalists += baseline.search(tuned, effort.compiles)
        interleave([*own, *finalists], effort.rounds)

        row = _heading(case, machine) | named("ours", ours) | named("ours_float32", reference)
        row["ours_peak_mb"] = _peak_mb(first, OURS, machine)
        if finalists:
            by_speed = sorted(finalists, key=lambda entry: entry.ms)
            row |= named("torch_default", finalists[0]) | named("torch_best", by_speed[0])
            if exact := [entry for entry in by_speed if entry.precision == "float32"]:
                row |= named("torch_float32", exact[0])
            row["torch_default_peak_mb"] = _peak_mb(finalists[0].worker, TORCH, machine)
    variants = [entry.to_plain() for entry in (*own, *baseline.entries.values())]
    return row | {"variants": variants, "left_out": baseline.failures}


def memory_row(case: Case, machine: Machine) -> Row:
    """The peak of a process that does nothing but compile and take steps, one after the other."""
    row = _heading(case, machine) | {"task": "memory"}
    with Worker(tuned=True) as worker:
        start = worker.call(f"{OURS}:start", case)
        entry = worker.enter("ours", f"{OURS}:train", case, start, "auto")
        for _ in range(_MEMORY_STEPS - 1):
            entry.take_turn()
        row |= {"ours_peak_mb": _peak_mb(worker, OURS, machine), "ours_precision": entry.precision}
    if machine.platform != "tpu":
        with Worker(tuned=False) as worker:
            arguments = case, start, Variant(), machine.torch_device
            entry = worker.enter("default", f"{TORCH}:train", *arguments)
            entry.take_turn()  # From the second step on, Adam's moments exist.
            row["torch_default_peak_mb"] = _peak_mb(worker, TORCH, machine)
            row["torch_default_precision"] = entry.precision
    return row
