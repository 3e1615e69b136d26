"""ONNX files as contenders."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import defectseg
from benchmarks.contest.case import Case, Contender
from defectseg.inference.onnx_model import OnnxForward


def _contender(case: Case, precision: str, open_model: Callable[[], Callable]) -> Contender:
    images, began = case.batch()["image"], time.perf_counter()
    forward = open_model()
    answer = {"probabilities": {"": np.array(forward(images))}}
    return Contender(lambda: forward(images), precision, answer, time.perf_counter() - began)


def ours(case: Case, path: Path, precision: str) -> Contender:
    return _contender(case, precision, lambda: defectseg.load(path).forward)


def onnx_runtime(case: Case, path: Path) -> Contender:
    return _contender(case, "float32", lambda: OnnxForward(path.read_bytes()))


def _openvino_core() -> Any:
    # Importing OpenVINO's converter sends telemetry. Without it, the runtime reads ONNX itself.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    return openvino.Core()


def openvino_precisions() -> list[str]:
    capabilities = _openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ["float32", "bfloat16"] if "BF16" in capabilities else ["float32"]


def openvino(case: Case, path: Path, precision: str) -> Contender:
    def open_model() -> Callable:
        kind = "bf16" if precision == "bfloat16" else "f32"
        hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": kind}
        request = _openvino_core().compile_model(path, "CPU", hints).create_infer_request()
        return lambda images: request.infer([images], share_outputs=True)[0]

    return _contender(case, precision, open_model)
