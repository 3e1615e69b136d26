"""From a float32 ONNX model to an int8 one."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from jaxtyping import UInt8

from defectseg.inference.onnx_model import INPUT, import_extra


def quantise(content: bytes, tiles: UInt8[np.ndarray, "n s s 3"]) -> bytes:
    tools = import_extra("onnxruntime.quantization")
    feeds = ({INPUT: tile[None]} for tile in tiles)

    class Reader:
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        tools.quantize_static(
            onnx.load_from_string(content),
            path,
            Reader(),
            op_types_to_quantize=["Conv", "Relu", "Concat", "MaxPool"],
            per_channel=True,
            reduce_range=True,
            activation_type=tools.QuantType.QUInt8,
        )
        return path.read_bytes()
