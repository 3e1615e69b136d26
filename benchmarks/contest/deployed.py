"""The rows for a saved model: its ONNX export, and the `predict` command."""

import importlib.util
import statistics
import subprocess
import sys
import time
from pathlib import Path

from PIL import Image

from benchmarks.contest import equality
from benchmarks.contest.case import Case, Row
from benchmarks.contest.networks import TORCH, named, starting_point
from benchmarks.contest.workers import Worker, interleave
from input_pipeline.errors import UserError

_SAVED, _RUNTIMES = "benchmarks.contest.saved", "benchmarks.contest.runtimes"
_MAX_IOU_LOSS = 0.005
_PREDICT_CALLS = 3


def _onnx_file(scratch: Path, model: str) -> Path:
    return scratch / f"{model}.onnx"


def export_row(case: Case, run: Path | None, scratch: Path, rounds: int) -> Row:
    """Our export against the baseline's own, on the CPU. Without a run the weights are untrained,
    and there is no int8, whose cost in IoU would be unknown."""
    model, notes, iou_loss = case.config.model.name, [], None
    exact = _onnx_file(scratch, model)
    quantised, theirs = exact.with_stem(f"{model}_int8"), exact.with_stem(f"{model}_torch")
    with Worker(tuned=False) as jax, Worker(tuned=False) as torch:
        folder = run or scratch / f"{model}_untrained"
        if run is None:
            jax.call(f"{_SAVED}:save", case, starting_point(case, jax, torch), folder)
        case, start = jax.call(f"{_SAVED}:read", folder)
        torch.call(f"{TORCH}:write_onnx", case, start, theirs)
        jax.call(f"{_SAVED}:export", folder, exact)
        if run is None:
            notes.append("int8, which needs --run")
        else:
            iou_loss = jax.call(f"{_SAVED}:export_int8", run, quantised)

    with Worker(tuned=True) as worker:
        ours = [worker.enter("ONNX Runtime", f"{_RUNTIMES}:ours", case, exact, "float32")]
        baseline = [
            worker.enter("baseline, ONNX Runtime", f"{_RUNTIMES}:onnx_runtime", case, theirs)
        ]
        others = []
        if importlib.util.find_spec("openvino") is None:
            notes.append("OpenVINO, which is not installed")
        else:
            function, precisions = f"{_RUNTIMES}:openvino", f"{_RUNTIMES}:openvino_precisions"
            others.append(worker.enter("OpenVINO", function, case, exact, "float32"))
            for precision in worker.call(precisions):
                name = f"baseline, OpenVINO {precision}"
                baseline.append(worker.enter(name, function, case, theirs, precision))
        for entry in (*baseline, *others):
            limits = equality.FLOAT32 if entry.precision == "float32" else equality.ROUGH
            entry.errors = equality.check(ours[0].answer, entry.answer, limits, entry.name)
        if iou_loss is not None:
            entry = worker.enter("ONNX Runtime int8", f"{_RUNTIMES}:ours", case, quantised, "int8")
            entry.errors = {"validation IoU": iou_loss}
            if iou_loss < _MAX_IOU_LOSS:
                ours.append(entry)
            else:
                others.append(entry)
                notes.append(f"int8 as our fastest form, since it loses {iou_loss:.4f} IoU")
        interleave([*ours, *others, *baseline], rounds)
    return (
        {"model": model, "task": "export", "batch_size": 1, "size": case.size}
        | named("ours", min(ours, key=lambda entry: entry.ms))
        | named("torch_default", baseline[0])
        | named("torch_best", min(baseline, key=lambda entry: entry.ms))
        | {"int8_iou_loss": iou_loss, "left_out": notes}
        | {"variants": [entry.to_plain() for entry in (*ours, *others, *baseline)]}
    )


def predict_row(model: str, run: Path | None, photo: Path | None, scratch: Path) -> Row:
    """From starting Python to its exit, with a new output folder each time."""
    if run is None:
        raise UserError("it needs --run, since measuring takes as long as the defects found.")
    if photo is None:
        photo = scratch / f"{model}.jpg"
        with Worker(tuned=False) as worker:
            worker.call(f"{_SAVED}:write_photo", run, photo)
    sources = {"ours": run}
    if (exported := _onnx_file(scratch, model)).exists():
        sources["onnx"] = exported

    seconds: dict[str, list[float]] = {name: [] for name in sources}
    for number in range(1 + _PREDICT_CALLS):
        for name, source in sources.items():
            output = scratch / f"{model}_{name}_{number}"
            flags = f"--run={source}", f"--input={photo}", f"--output={output}"
            began = time.perf_counter()
            command = [sys.executable, "-m", "experiments.predict", *flags]
            finished = subprocess.run(command, capture_output=True, text=True, check=False)
            if finished.returncode:
                raise UserError(f"`predict` failed: {finished.stderr.strip()}")
            seconds[name].append(time.perf_counter() - began)
    with Image.open(photo) as image:
        row: Row = {"model": model, "task": "predict", "photo": f"{image.width}x{image.height}"}
    for name, (first, *warm) in seconds.items():
        row |= {f"{name}_ms": 1000 * statistics.median(warm), f"{name}_first_call_s": first}
    return row
