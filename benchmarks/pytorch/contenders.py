"""The PyTorch baseline's train step and prediction, in each of the ways that may be fastest."""

import contextlib
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.contest.case import Answer, Arrays, Case, Contender, Start, Variant
from benchmarks.pytorch import weights
from benchmarks.pytorch.ccsn import CCSN, Layer, ODConv
from benchmarks.pytorch.fortress import ConvUnit, Fortress, TiKAN
from ccsn_jax.config import CCSNConfig
from fortress_jax.config import FortressConfig


def describe(device: str) -> dict[str, Any]:
    if device == "cpu":
        bfloat16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    else:
        bfloat16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(False)
    usable = device == "cpu" or torch.cuda.is_available()
    return {"version": str(torch.__version__), "usable": usable, "bfloat16": bfloat16}


def peak_device_bytes() -> int:
    return torch.cuda.max_memory_allocated()


class Segmenter(nn.Module):
    """A model with our weights, from bytes to logits, set up as a variant asks."""

    mean: Tensor
    std: Tensor

    def __init__(self, case: Case, start: Start, variant: Variant, *, training: bool) -> None:
        super().__init__()
        config = case.config.model
        assert isinstance(config, FortressConfig | CCSNConfig)
        self.model = (
            Fortress(config, case.classes, case.size)
            if isinstance(config, FortressConfig)
            else CCSN(config, case.classes)
        )
        weights.load(self.model, start.weights)
        self.register_buffer("mean", torch.tensor(start.mean)[:, None, None])
        self.register_buffer("std", torch.tensor(start.std)[:, None, None])
        self.layout = torch.channels_last if variant.channels_last else torch.contiguous_format
        self.bfloat16 = variant.precision == "bfloat16"
        self.train(training)

        for module in list(self.modules()):
            if variant.tuned and not training and isinstance(module, ConvUnit | Layer):
                module.fold_norm()
            if isinstance(module, ODConv):
                module.by_image, module.channels_last = variant.by_image, variant.channels_last
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                # Autocast would convert the kernels again for each prediction.
                dtype = torch.bfloat16 if self.bfloat16 and not training else torch.float32
                module.to(dtype, memory_format=self.layout)

    def logits(self, images: UInt8[Tensor, "b h w 3"]) -> list[Float[Tensor, "b k _ _"]]:
        x = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bfloat16):
            x = x.to(torch.bfloat16 if self.bfloat16 else torch.float32)
            return [y.float() for y in self.model(x.contiguous(memory_format=self.layout))]

    def forward(self, images: UInt8[Tensor, "b h w 3"]) -> Float[Tensor, "b h w k"]:
        # Over a last axis as short as this one, softmax is several times slower.
        return self.logits(images)[0].contiguous().softmax(1).permute(0, 2, 3, 1)


def calibrated(case: Case, start: Start) -> Arrays:
    """BatchNorm statistics that fit the weights. With others the deep layers' signal dies away,
    and a fault in them would not show in a prediction."""
    segmenter = Segmenter(case, start, Variant(tuned=True, channels_last=True), training=True)
    for module in segmenter.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        elif isinstance(module, nn.BatchNorm1d):
            module.eval()  # ODConv must attend as it will when it predicts.
    with torch.no_grad():
        segmenter.logits(torch.tensor(case.batch(2)["image"]))
    return weights.read(segmenter.model, "stats")


def _configure(variant: Variant, device: str) -> str:
    """Applies process-wide settings, and names the precision that results."""
    if device == "cuda" and variant.tuned:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # As ours does when it is asked for float32.
    elif device == "cuda" and torch.cuda.is_tf32_supported():
        return "tf32"
    return variant.precision


def _compiled(function: Callable[..., Tensor], variant: Variant) -> Callable[..., Tensor]:
    if not variant.compile_mode:
        return function
    from torch._inductor import config

    config.freezing = True  # Without gradients, weights become constants and are packed once.
    compiled = torch.compile(function, mode=variant.compile_mode, dynamic=False, fullgraph=True)

    def call(*arguments: Tensor) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(*arguments)

    return call


def _contender(
    call: Callable[[], Any], precision: str, answer: Answer, seconds: float, device: str
) -> Contender:
    if device == "cpu":
        return Contender(call, precision, answer, seconds)
    return Contender(
        call, precision, answer, seconds, torch.cuda.synchronize, torch.cuda.empty_cache
    )


def infer(case: Case, start: Start, variant: Variant, device: str) -> Contender:
    precision = _configure(variant, device)
    segmenter = Segmenter(case, start, variant, training=False).to(device)
    forward, images = _compiled(segmenter.forward, variant), case.batch()["image"]

    @torch.inference_mode()
    def call() -> Float[np.ndarray, "b h w k"]:
        return forward(torch.from_numpy(images).to(device)).cpu().numpy()

    began = time.perf_counter()
    answer = {"probabilities": {"": call()}}
    return _contender(call, precision, answer, time.perf_counter() - began, device)


def write_onnx(case: Case, start: Start, path: Path) -> None:
    segmenter = Segmenter(case, start, Variant(tuned=True), training=False)
    example = (torch.tensor(case.batch()["image"]),)
    # The tracing exporter needs no further package. It warns that shapes are fixed, as ours are.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(segmenter, example, path, input_names=["image"], dynamo=False)


@contextlib.contextmanager
def _dropout_masks(model: nn.Module, masks: Arrays, device: str) -> Iterator[None]:
    sites = [site for site in model.modules() if isinstance(site, TiKAN) and site.name in masks]
    for site in sites:
        site.dropout.mask = torch.tensor(masks[site.name], device=device).permute(0, 3, 1, 2)
    yield
    for site in sites:
        site.dropout.mask = None


def train(case: Case, start: Start, variant: Variant, device: str) -> Contender:
    """Cross-entropy with deep supervision (FORTRESS Eq. 25), then AdamW."""
    precision = _configure(variant, device)
    segmenter = Segmenter(case, start, variant, training=True).to(device)
    settings, loss_settings = case.config.train, case.config.loss
    optimiser = torch.optim.AdamW(
        segmenter.parameters(),
        settings.learning_rate,
        (settings.beta1, settings.beta2),
        weight_decay=settings.weight_decay,
        fused=variant.tuned or None,
    )
    batch = {name: torch.tensor(array, device=device) for name, array in case.batch().items()}

    def loss_of(images: Tensor, mask: Tensor, decay: Tensor) -> Tensor:
        logits, *auxiliary = segmenter.logits(images)
        loss = functional.cross_entropy(logits, mask.long())
        target = (mask[:, None] == torch.arange(case.classes, device=device)[:, None, None]).float()
        for beta, head in zip(loss_settings.auxiliary, auxiliary, strict=False):
            target = functional.avg_pool2d(target, 2)
            loss = loss + decay * beta * functional.cross_entropy(head, target)
        return loss

    forward, numbers = _compiled(loss_of, variant), itertools.count()

    def call() -> Tensor:
        decay = math.exp(-next(numbers) / (loss_settings.auxiliary_decay or math.inf))
        optimiser.zero_grad()
        loss = forward(batch["image"], batch["mask"], torch.full((), decay, device=device))
        loss.backward()
        optimiser.step()
        return loss.detach()

    # A compiled step is checked with its own dropout: given masks would be compiled in.
    comparable = precision == "float32" and not variant.compile_mode
    began = time.perf_counter()
    with _dropout_masks(segmenter, start.dropout_masks if comparable else {}, device):
        answer = {"loss": {"": np.array(call().item())}}
    seconds = time.perf_counter() - began
    if comparable:
        answer["gradients"] = weights.read(segmenter.model, "grads")
        answer["statistics"] = weights.read(segmenter.model, "stats")
    return _contender(call, precision, answer, seconds, device)
