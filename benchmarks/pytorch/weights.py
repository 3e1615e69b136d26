"""A PyTorch model's tensors under our names and in our layouts."""

import re
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.contest.case import Arrays
from input_pipeline.errors import UserError

_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.LayerNorm)
_NORM_NAMES = {"weight": "scale", "running_mean": "mean", "running_var": "var"}


def _our_name(path: str, leaf: str, module: nn.Module) -> str:
    if isinstance(module, nn.LayerNorm) and path.endswith("attention.norm"):
        path += ".norm"
    names = _NORM_NAMES if isinstance(module, _NORMS) else {"weight": "kernel"}
    return re.sub(r"\b(tau|head)\.(?=\d)", r"\1.layers.", f"{path}.{names.get(leaf, leaf)}")


def _our_layout(tensor: Tensor, path: str, leaf: str, module: nn.Module) -> Tensor:
    if tensor.ndim == 5:
        return tensor.permute(0, 3, 4, 2, 1)
    if tensor.ndim < 4:
        return tensor
    if isinstance(module, nn.ConvTranspose2d):
        return tensor.permute(2, 3, 0, 1)
    is_depthwise = leaf == "enhance" or path.endswith("depthwise")
    return tensor[:, 0].permute(1, 2, 0) if is_depthwise else tensor.permute(2, 3, 1, 0)


def _views(model: nn.Module, kind: str) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in model.state_dict(keep_vars=True).items():
        path, _, leaf = name.rpartition(".")
        if leaf != "num_batches_tracked" and tensor.requires_grad == (kind != "stats"):
            module, value = model.get_submodule(path), tensor.grad if kind == "grads" else tensor
            yield _our_name(path, leaf, module), _our_layout(value.detach(), path, leaf, module)


def read(model: nn.Module, kind: str) -> Arrays:
    """Copies of the model's "params", "grads" or "stats"."""
    return {name: np.array(view.cpu().numpy()) for name, view in _views(model, kind)}


def load(model: nn.Module, arrays: Arrays) -> None:
    """Every tensor gets an array of its own shape, and every array is used."""
    views = dict(_views(model, "params")) | dict(_views(model, "stats"))
    theirs = {(name, tuple(view.shape)) for name, view in views.items()}
    if different := theirs ^ {(name, array.shape) for name, array in arrays.items()}:
        raise UserError(
            f"The PyTorch baseline is another architecture: they differ at {min(different)[0]}. "
            "It has the default blocks only."
        )
    for name, view in views.items():
        view.copy_(torch.tensor(arrays[name]))
