"""Opens a trained model, importing no more than its kind needs."""

from pathlib import Path

from defectseg.config import Precision
from defectseg.inference.onnx_model import load_onnx
from defectseg.inference.predictor import Predictor
from input_pipeline.errors import UserError


def load(
    run: str | Path, *, models: str | Path | None = None, precision: Precision = "auto"
) -> Predictor:
    """The best model of a run folder, or a model folder, on all local devices.

    An exported `.onnx` file runs on the CPU in ONNX Runtime, without JAX.
    `models` is the Python file that registers the architecture, where it is your own.
    """
    path = Path(run).expanduser()
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        if precision == "bfloat16":
            raise UserError(f"{path} keeps the precision that it was exported in.")
        return load_onnx(path)

    from defectseg.inference import runtime

    return runtime.load(path, models=models, precision=precision)
