"""`fortress_jax`'s network in PyTorch, at any widths and with the paper's other choices."""

import itertools
import math

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from fortress_jax.config import FortressConfig, TiKANConfig

Map = Float[Tensor, "b c h w"]


class SeparableConv(nn.Module):
    def __init__(self, c_in: int, c_out: int, size: int = 3, *, bias: bool = True) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(c_in, c_in, size, padding=size // 2, groups=c_in, bias=False)
        self.pointwise = nn.Conv2d(c_in, c_out, 1, bias=bias)

    def forward(self, x: Map) -> Map:
        return self.pointwise(self.depthwise(x))


class ConvUnit(nn.Module):
    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        self.conv = SeparableConv(c_in, c_out, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(c_out)

    def forward(self, x: Map) -> Map:
        return self.norm(self.conv(x)).relu_()

    def fold_norm(self) -> None:
        self.conv.pointwise = nn.utils.fuse_conv_bn_eval(self.conv.pointwise, self.norm)
        self.norm = nn.Identity()


def _to_powers(grid: int, order: int) -> Float[np.ndarray, "bases bases"]:
    """From B-spline coefficients to those of 1, u, ..., u^order and of each knot's (u - k)+^order.

    Evaluated so, a spline takes no gather and no recursion, and fuses into one kernel.
    """
    matrix = np.zeros((grid + order, grid + order))
    for basis, m in itertools.product(range(grid + order), range(order + 2)):
        knot = basis - order + m
        weight = (-1) ** m * math.comb(order + 1, m) / math.factorial(order)
        if knot <= 0:
            for power in range(order + 1):
                matrix[power, basis] += (
                    weight * math.comb(order, power) * (-knot) ** (order - power)
                )
        elif knot < grid:
            matrix[order + knot, basis] = weight
    return matrix


class TiKANLayer(nn.Module):
    to_powers: Tensor

    def __init__(self, channels: int, config: TiKANConfig) -> None:
        super().__init__()
        self.grid, self.order, self.limit = config.grid, config.order, config.grid_range
        self.norm = nn.LayerNorm(channels)
        self.enhance = nn.Parameter(torch.empty(channels, 1, 3, 3))
        self.coefficients = nn.Parameter(torch.empty(config.grid + config.order, channels))
        self.s_base = nn.Parameter(torch.empty(channels))
        self.s_spline = nn.Parameter(torch.empty(channels))
        self.down = nn.Conv2d(channels, config.rank(channels), 1, bias=False)
        self.up = nn.Conv2d(config.rank(channels), channels, 1)
        powers = torch.tensor(_to_powers(self.grid, self.order), dtype=torch.float32)
        self.register_buffer("to_powers", powers, persistent=False)

    def _scaled_spline(self, x: Map) -> Map:
        terms = (self.to_powers @ (self.coefficients * self.s_spline))[..., None, None].unbind()
        u = (functional.hardtanh(x, -self.limit, self.limit) + self.limit) * (
            self.grid / (2 * self.limit)
        )
        curve = terms[self.order]
        for term in reversed(terms[: self.order]):
            curve = torch.addcmul(term, curve, u)
        for knot in range(1, self.grid):
            curve = torch.addcmul(curve, terms[self.order + knot], (u - knot).relu_() ** self.order)
        return curve

    def forward(self, x: Map) -> Map:
        with torch.autocast(x.device.type, enabled=False):  # Ours keeps this part in float32 too.
            z = self.norm(x.float().permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            enhanced = functional.conv2d(z, self.enhance, padding=1, groups=len(self.enhance))
            phi = torch.addcmul(
                self._scaled_spline(enhanced), self.s_base[:, None, None], functional.silu(z)
            )
        return self.up(self.down(phi))


class Dropout(nn.Dropout):
    """Takes a given mask while it has one, so that a training step can be compared with ours."""

    mask: Tensor | None = None

    def forward(self, x: Map) -> Map:
        return super().forward(x) if self.mask is None else x * self.mask


class TiKAN(nn.Module):
    def __init__(self, name: str, channels: int, config: TiKANConfig) -> None:
        super().__init__()
        self.name = name
        self.alpha = nn.Parameter(torch.empty(()))
        layers = [TiKANLayer(channels, config) for _ in range(config.layers)]
        self.tau = nn.Sequential(nn.Conv2d(channels, channels, 1), *layers)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Map) -> Map:
        return x + self.alpha * self.dropout(self.tau(x))


class KANDoubleConv(nn.Module):
    def __init__(self, c_in: int, c_out: int, tikan: TiKAN | None, *, residual: bool) -> None:
        super().__init__()
        self.first, self.second = ConvUnit(c_in, c_out), ConvUnit(c_out, c_out)
        self.tikan = tikan or nn.Identity()
        self.projection = nn.Conv2d(c_in, c_out, 1) if residual else None

    def forward(self, x: Map) -> Map:
        y = self.tikan(self.second(self.first(x)))
        return y if self.projection is None else self.projection(x).add_(y)


class ChannelAttention(nn.Module):
    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        hidden = max(channels // reduction, 1)
        self.squeeze = nn.Conv2d(channels, hidden, 1, bias=False)
        self.excite = nn.Conv2d(hidden, channels, 1, bias=False)

    def forward(self, x: Map) -> Map:
        if self.training and x.is_cpu and not torch.compiler.is_compiling():
            largest = functional.max_pool2d(x, x.shape[2:])  # With a far cheaper gradient there.
        else:
            largest = x.amax((2, 3), keepdim=True)
        pooled = torch.cat([x.mean((2, 3), keepdim=True), largest], 2)
        logits = self.excite(self.squeeze(pooled).relu_()).sum(2, keepdim=True)
        return x * logits.sigmoid()


class SpatialAttention(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.conv = SeparableConv(2, 1, size)

    def forward(self, x: Map) -> Map:
        return x * self.conv(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid()


class AttentionFusion(nn.Module):
    def __init__(self, config: FortressConfig, level: int, tikan: TiKAN | None) -> None:
        super().__init__()
        channels, kernels = config.widths[level], config.attention.kernels
        self.branches = nn.ModuleList(
            [
                ChannelAttention(channels, config.attention.reduction),
                SpatialAttention(kernels[min(len(config.widths) - 2 - level, len(kernels) - 1)]),
                *([tikan] if tikan else []),
            ]
        )
        self.fuse = nn.Conv2d(len(self.branches) * channels, channels, 1)

    def forward(self, x: Map) -> Map:
        return self.fuse(torch.cat([branch(x) for branch in self.branches], 1))


class DecoderLevel(nn.Module):
    def __init__(
        self, config: FortressConfig, level: int, at_skip: TiKAN | None, in_block: TiKAN | None
    ) -> None:
        super().__init__()
        width = config.widths[level]
        self.attention = AttentionFusion(config, level, at_skip)
        self.up = nn.ConvTranspose2d(config.widths[level + 1], width, 2, stride=2)
        self.block = KANDoubleConv(2 * width, width, in_block, residual=False)

    def forward(self, skip: Map, below: Map) -> Map:
        return self.block(torch.cat([self.attention(skip), self.up(below)], 1))


class Fortress(nn.Module):
    """Gives the logits, followed in training mode by those of the auxiliary heads."""

    def __init__(self, config: FortressConfig, num_classes: int, image_size: int) -> None:
        super().__init__()
        widths, active = config.widths, config.sites(image_size)

        def site(place: str, level: int) -> TiKAN | None:
            name = f"{place}_{level + 1}"
            return TiKAN(name, widths[level], config.tikan) if name in active else None

        self.encoder = nn.ModuleList(
            KANDoubleConv(c_in, c_out, site("encoder", level), residual=config.residual)
            for level, (c_in, c_out) in enumerate(itertools.pairwise((3, *widths)))
        )
        self.decoder = nn.ModuleList(
            DecoderLevel(config, level, site("skip", level), site("decoder", level))
            for level in range(len(widths) - 1)
        )
        self.head = nn.Sequential(
            ConvUnit(widths[0], widths[0]), nn.Conv2d(widths[0], num_classes, 1)
        )
        self.auxiliary_heads = nn.ModuleList(
            SeparableConv(width, num_classes) for width in widths[1 : 1 + config.head_count]
        )

    def forward(self, x: Map) -> list[Map]:
        encoded = []
        for level, block in enumerate(self.encoder):
            x = block(functional.max_pool2d(x, 2) if level else x)
            encoded.append(x)
        encoded.pop()
        auxiliary: list[Tensor] = []
        for level in reversed(range(len(self.decoder))):
            x = self.decoder[level](encoded.pop(), x)
            if self.training and 0 < level <= len(self.auxiliary_heads):
                auxiliary.insert(0, self.auxiliary_heads[level - 1](x))
        return [self.head(x), *auxiliary]
