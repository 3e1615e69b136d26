"""SegNet and FCN, on a VGG encoder with BatchNorm."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from defectseg.baselines.config import FCNConfig, SegNetConfig, VGGModelConfig
from defectseg.nn.blocks import conv_stack
from defectseg.nn.contract import Outputs, at_any_size
from defectseg.nn.interpolation import bilinear
from defectseg.nn.layers import Conv
from defectseg.nn.pooling import max_pool, max_pool_with_indices, max_unpool


def vgg_stages(config: VGGModelConfig, *, rngs: nnx.Rngs) -> nnx.List[nnx.Sequential]:
    return nnx.List(
        conv_stack(c_in, *[width] * depth, rngs=rngs)
        for c_in, width, depth in zip(
            (3, *config.widths), config.widths, config.depths, strict=False
        )
    )


class SegNet(nnx.Module):
    """Badrinarayanan et al. 2017. The decoder puts each value back where pooling found it."""

    def __init__(self, config: SegNetConfig, num_classes: int, *, rngs: nnx.Rngs) -> None:
        self.encoder = vgg_stages(config, rngs=rngs)
        # The mirror image of the encoder, with the head in place of its first convolution.
        outputs = [(), *((width,) for width in config.widths[:-1])]
        self.decoder = nnx.List(
            conv_stack(*[width] * depth, *output, rngs=rngs)
            for width, depth, output in zip(config.widths, config.depths, outputs, strict=True)
        )
        self.head = Conv(config.widths[0], num_classes, 3, rngs=rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> Outputs:
        return at_any_size(self._network, images, 32)

    def _network(self, x: Float[Array, "b h w 3"]) -> Float[Array, "b h w classes"]:
        indices = []
        for stage in self.encoder:
            x, places = max_pool_with_indices(stage(x))
            indices.append(places)
        for level in reversed(range(len(indices))):
            x = self.decoder[level](max_unpool(x, indices[level]))
        return self.head(x)


class FCN(nnx.Module):
    """FCN-8s (Long et al. 2015), with its upsampling kept at the bilinear initial value."""

    def __init__(self, config: FCNConfig, num_classes: int, *, rngs: nnx.Rngs) -> None:
        wide = config.head_width
        self.encoder = vgg_stages(config, rngs=rngs)
        self.classifier = nnx.Sequential(
            Conv(config.widths[4], wide, 7, rngs=rngs),  # fc6
            jax.nn.relu,
            nnx.Dropout(config.dropout, rngs=rngs),
            Conv(wide, wide, rngs=rngs),  # fc7
            jax.nn.relu,
            nnx.Dropout(config.dropout, rngs=rngs),
            Conv(wide, num_classes, rngs=rngs),
        )
        self.score_pool4 = Conv(config.widths[3], num_classes, rngs=rngs)
        self.score_pool3 = Conv(config.widths[2], num_classes, rngs=rngs)

    def __call__(self, images: Float[Array, "b h w 3"]) -> Outputs:
        return at_any_size(self._network, images, 32)

    def _network(self, x: Float[Array, "b h w 3"]) -> Float[Array, "b h w classes"]:
        pools = []
        for stage in self.encoder:
            x = max_pool(stage(x))
            pools.append(x)
        scores = bilinear(self.classifier(x)) + self.score_pool4(pools[3])
        return bilinear(bilinear(scores) + self.score_pool3(pools[2]), 8)
