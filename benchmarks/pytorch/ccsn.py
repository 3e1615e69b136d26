"""`ccsn_jax`'s network in PyTorch, at any widths and with the paper's other choices."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from ccsn_jax.config import CCSNConfig, ODConvConfig

Map = Float[Tensor, "b c h w"]


class Attention(nn.Module):
    """The product of Eq. 2's attentions, for one kernel."""

    def __init__(self, c_in: int, c_out: int, size: int, config: ODConvConfig) -> None:
        super().__init__()
        hidden = max(c_in // config.reduction, 16)
        self.size, self.widths = size, [size * size, c_in, c_out]
        self.squeeze = nn.Parameter(torch.empty(c_in, hidden))
        self.norm = (nn.BatchNorm1d if config.norm == "batch" else nn.LayerNorm)(hidden)
        self.heads = nn.Parameter(torch.empty(hidden, sum(self.widths)))
        self.bias = nn.Parameter(torch.empty(sum(self.widths)))

    def forward(self, x: Map) -> Float[Tensor, "b c_out c_in k k"]:
        hidden = self.norm(x.mean((2, 3)).float() @ self.squeeze).relu()
        alphas = torch.addmm(self.bias, hidden, self.heads).sigmoid()
        spatial, channel, filter_ = alphas.split(self.widths, 1)
        across = filter_[:, :, None] * channel[:, None]
        return across[..., None, None] * spatial.reshape(-1, 1, 1, self.size, self.size)


class ODConv(nn.Module):
    """The attentions scale the kernel, which is far smaller than the maps."""

    def __init__(self, c_in: int, c_out: int, size: int, config: ODConvConfig) -> None:
        super().__init__()
        self.margin = size // 2
        self.weights = nn.Parameter(torch.empty(1, c_out, c_in, size, size))
        self.attention = Attention(c_in, c_out, size, config)
        self.bias: nn.Parameter | None = None
        self.by_image = False
        """One convolution an image, in place of Li et al.'s one with a group for each."""
        self.channels_last = False

    def forward(self, x: Map) -> Map:
        kernels = self.weights * self.attention(x)
        b, _, h, w = x.shape
        if b == 1:
            return functional.conv2d(x, kernels[0], self.bias, padding=self.margin)
        if self.by_image:
            # Split as NHWC: PyTorch loses track of the layout of a batch of one.
            images = x.permute(0, 2, 3, 1).split(1)
            maps = [
                functional.conv2d(image.permute(0, 3, 1, 2), kernel, self.bias, padding=self.margin)
                for image, kernel in zip(images, kernels.unbind(), strict=True)
            ]
            return torch.cat([y.permute(0, 2, 3, 1) for y in maps]).permute(0, 3, 1, 2)
        if self.channels_last:
            x = x.permute(2, 3, 0, 1).reshape(1, h, w, -1).permute(0, 3, 1, 2)
        else:
            x = x.reshape(1, -1, h, w)
        bias = None if self.bias is None else self.bias.repeat(b)
        y = functional.conv2d(x, kernels.flatten(0, 1), bias, padding=self.margin, groups=b)
        y = y.reshape(b, -1, h, w)
        return y.contiguous(memory_format=torch.channels_last) if self.channels_last else y


class Layer(nn.Module):
    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d | ODConv, c_out: int) -> None:
        super().__init__()
        self.conv = conv
        self.norm: nn.Module = nn.BatchNorm2d(c_out)

    def forward(self, x: Map) -> Map:
        return functional.gelu(self.norm(self.conv(x)))

    def fold_norm(self) -> None:
        conv, norm = self.conv, self.norm
        if isinstance(conv, ODConv):
            statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            kernel, conv.bias = nn.utils.fuse_conv_bn_weights(conv.weights[0], None, *statistics)
            conv.weights = nn.Parameter(kernel[None])
        else:
            transposed = isinstance(conv, nn.ConvTranspose2d)
            self.conv = nn.utils.fuse_conv_bn_eval(conv, norm, transposed)
        self.norm = nn.Identity()


class Block(nn.Module):
    def __init__(self, channels: int, config: CCSNConfig) -> None:
        super().__init__()
        (k1, k2), half = config.kernel_sizes, channels // 2
        self.first = Layer(ODConv(channels, half, k1, config.odconv), half)
        self.second = Layer(ODConv(half, channels, k2, config.odconv), channels)

    def forward(self, x: Map) -> Map:
        return x + self.second(self.first(x))


class EncoderLevel(nn.Module):
    def __init__(self, c_in: int, width: int, config: CCSNConfig) -> None:
        super().__init__()
        self.conv = Layer(nn.Conv2d(c_in, width, 5, stride=2, padding=2, bias=False), width)
        self.block = Block(width, config)

    def forward(self, x: Map) -> Map:
        return self.block(self.conv(x))


class DecoderLevel(nn.Module):
    def __init__(self, c_in: int, width: int, c_skip: int, config: CCSNConfig) -> None:
        super().__init__()
        tconv = nn.ConvTranspose2d(c_in, width, 4, stride=2, padding=1, bias=False)
        self.tconv = Layer(tconv, width)
        self.block = Block(width + c_skip, config)

    def forward(self, x: Map, skip: Map) -> Map:
        return self.block(torch.cat([self.tconv(x), skip], 1))


class CCSN(nn.Module):
    """Gives a list that holds the logits."""

    def __init__(self, config: CCSNConfig, num_classes: int) -> None:
        super().__init__()
        skips = (3, *config.encoder_widths[:-1])
        self.encoder = nn.ModuleList(
            EncoderLevel(c_in, width, config)
            for c_in, width in zip(skips, config.encoder_widths, strict=True)
        )
        self.decoder = nn.ModuleList()
        channels = config.encoder_widths[-1]
        for width, c_skip in zip(config.decoder_widths, reversed(skips), strict=True):
            self.decoder.append(DecoderLevel(channels, width, c_skip, config))
            channels = width + c_skip
        self.head = nn.Conv2d(channels, num_classes, 1)

    def forward(self, x: Map) -> list[Map]:
        skips = []
        for encode in self.encoder:
            skips.append(x)
            x = encode(x)
        for decode in self.decoder:
            x = decode(x, skips.pop())
        return [self.head(x)]
