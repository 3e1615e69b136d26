from dataclasses import dataclass

from flax import nnx

from defectseg import ModelConfig
from defectseg.evaluation.cost import model_cost
from defectseg.nn.layers import Conv, ConvTranspose, SeparableConv


@dataclass
class Known(ModelConfig):
    def build(self, *, num_classes, image_size, rngs):
        return nnx.Sequential(
            Conv(3, 4, 5, stride=2, bias=False, rngs=rngs),
            SeparableConv(4, 6, bias=False, rngs=rngs),
            ConvTranspose(6, 5, 4, bias=False, rngs=rngs),
            nnx.Linear(5, num_classes, rngs=rngs),
        )


def test_counts_match_arithmetic_by_hand():
    half_size = 25 * 3 * 4 + 9 * 4 + 4 * 6 + 16 * 6 * 5
    cost = model_cost(Known(), 2, 16)
    assert cost.parameters == half_size + 5 * 2 + 2
    assert cost.macs == 8 * 8 * half_size + 16 * 16 * 5 * 2
