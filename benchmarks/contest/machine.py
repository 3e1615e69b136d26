"""The hardware and libraries that a run of the benchmark has."""

import importlib.util
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contest.workers import Worker
from input_pipeline.errors import UserError


@dataclass(frozen=True)
class Machine:
    description: str
    platform: str
    """JAX's: "cpu", "gpu" or "tpu". PyTorch does not compete on a TPU."""
    precision: str
    """Ours by default."""
    torch_bfloat16: bool

    @property
    def torch_device(self) -> str:
        return "cuda" if self.platform == "gpu" else "cpu"


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{cores} x {name[1] if name else platform.machine()}"


def find_machine() -> Machine:
    if importlib.util.find_spec("torch") is None:
        raise UserError("This benchmark compares with PyTorch. Install it: pip install torch")
    with Worker(tuned=False) as first, Worker(tuned=False) as second:
        ours = first.call("benchmarks.contest.ours:describe")
        device = "cuda" if ours["platform"] == "gpu" else "cpu"
        theirs = second.call("benchmarks.pytorch.contenders:describe", device)
    if not theirs["usable"]:
        raise UserError(
            "JAX has a GPU and PyTorch has none. Install PyTorch's CUDA build, or compare on the "
            "CPU with JAX_PLATFORMS=cpu."
        )
    parts = [
        *([] if ours["platform"] == "cpu" else [ours["device"]]),
        _processor(),
        f"Python {platform.python_version()}",
        f"JAX {ours['version']}",
        f"PyTorch {theirs['version']}",
    ]
    return Machine(", ".join(parts), ours["platform"], ours["precision"], theirs["bfloat16"])
