"""From a float32 ONNX model to an int8 one, in QDQ form.

Convolutions are quantised, and so is what lies between two of them if it has an int8 kernel.
Attention weights, normalisation and splines stay in float32: they are small and need the digits.
"""

import collections
import math

import numpy as np
from jaxtyping import UInt8
from onnx import ModelProto, NodeProto, TensorProto, helper

from defectseg.exporting.rewriting import Rewriter, attributes_of
from defectseg.inference.onnx_model import INPUT, OnnxForward

# Without VNNI, an x86 adds two products of uint8 and int8 in 16 bits: 2 * 255 * 64 just fits.
_LARGEST_WEIGHT = 64
_MOVING = {"Concat", "MaxPool", "ReduceMax", "Reshape", "Slice", "Transpose"}
_FEW_PIXELS, _FEW_CHANNELS = 16, 8
# GELU has no int8 kernel. x * sigmoid(1.702 x) has, and is within 0.021 of it (Hendrycks and
# Gimpel 2016), which is under the usual step of a map. Below the floor both are next to zero.
_GELU_SLOPE, _GELU_FLOOR = np.float32(1.702), -4


class _Plan:
    """Which nodes run in int8, and which tensors must share a scale."""

    def __init__(self, graph: Rewriter) -> None:
        self.inputs: dict[str, list[str]] = {}
        """The maps that each int8 node reads."""
        self.results: set[str] = set()
        self.groups: dict[str, set[str]] = {}
        self.before_gelu: set[str] = set()
        self._graph = graph
        users = collections.defaultdict(list)
        for node in graph.model.graph.node:
            for name in node.input:
                users[name].append(node)
        for node in graph.model.graph.node:
            if users[node.name] and (inputs := self._quantised_inputs(node)):
                self.inputs[node.name], (first, *others) = inputs, users[node.name]
                # With the range of the ReLU's result, rounding is the ReLU.
                has_relu = first.op_type == "Relu" and not others and node.op_type not in _MOVING
                result = first.name if has_relu else node.name
                self.results.add(result)
                if first.op_type == "Gelu" and not others and node.op_type not in _MOVING:
                    self.before_gelu.add(result)
                for name in (*inputs, result):
                    self.groups.setdefault(name, {name})
                if node.op_type in _MOVING:
                    group = set().union(*(self.groups[name] for name in (*inputs, result)))
                    self.groups |= dict.fromkeys(group, group)

    def _quantised_inputs(self, node: NodeProto) -> list[str]:
        graph, kind, inputs = self._graph, node.op_type, list(node.input)
        ready = [name in self.groups for name in inputs]
        if kind == "Conv":
            _, c, h, w = graph.shapes[inputs[0]]
            is_narrow = c < _FEW_CHANNELS and attributes_of(node).get("group", 1) > 1
            is_gate = c < _FEW_CHANNELS and graph.shapes[node.name][1] == 1
            return [] if h * w < _FEW_PIXELS or is_narrow or is_gate else inputs[:1]
        if any(name in graph.arrays for name in inputs) and kind in ("Add", "Concat", "Mul"):
            return []
        if kind == "Mul":
            gates = [graph.made_by(name) == "Sigmoid" for name in inputs]
            sizes = {math.prod(graph.shapes[name]) for name in inputs}
            return inputs if any(ready) and any(gates) and len(sizes) == 2 else []
        if kind in ("Add", "Concat"):
            return inputs if all(ready) else []
        return inputs[:1] if ready[0] and kind in {*_MOVING, "Gelu", "GlobalAveragePool"} else []


def _ranges(
    model: ModelProto, maps: list[str], kernels: list[str], tiles: UInt8[np.ndarray, "n s s 3"]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The least and greatest value of each map, and of each output channel of each kernel."""
    probe = ModelProto()
    probe.CopyFrom(model)
    probe.graph.initializer.append(
        helper.make_tensor("filter_axes", TensorProto.INT64, [3], [1, 2, 3])
    )
    outputs = []
    for name in (*maps, *kernels):
        for kind in ("ReduceMin", "ReduceMax"):
            outputs.append(output := f"{name}_{kind}")
            inputs = [name, "filter_axes"] if name in kernels else [name]
            probe.graph.node.append(helper.make_node(kind, inputs, [output], keepdims=0))
            probe.graph.output.append(
                helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
            )
    session = OnnxForward(probe.SerializeToString()).session
    seen = list(zip(*(session.run(outputs, {INPUT: tile[None]}) for tile in tiles), strict=True))
    return {
        name: (np.min(seen[2 * n], axis=0), np.max(seen[2 * n + 1], axis=0))
        for n, name in enumerate((*maps, *kernels))
    }


def quantise(model: ModelProto, tiles: UInt8[np.ndarray, "n s s 3"]) -> ModelProto:
    """Maps become uint8 over the range they take on `tiles`, and kernels int8 by channel."""
    graph = Rewriter(model, "int8_")
    plan = _Plan(graph)
    convs = [n for n in model.graph.node if n.op_type == "Conv" and n.name in plan.inputs]
    computed = [node.input[1] for node in convs if node.input[1] not in graph.arrays]
    ranges = _ranges(model, list(plan.groups), computed, tiles)
    steps = {}
    for name, group in plan.groups.items():
        low = min(0.0, *(float(ranges[member][0]) for member in group))
        low = max(low, _GELU_FLOOR) if name in plan.before_gelu else low
        high = max(1e-6, *(float(ranges[member][1]) for member in group))
        scale = np.array((high - low) / 255, np.float32)
        steps[name] = scale, np.array(np.rint(-low / scale), np.uint8)
    names = {name: [graph.constant(part) for part in step] for name, step in steps.items()}

    def rounded(name: str) -> str:
        integers = graph.node("QuantizeLinear", name, *names[name])
        return graph.node("DequantizeLinear", integers, *names[name])

    def kernel_and_bias(x: str, kernel: str, bias: np.ndarray) -> list[str]:
        fixed = graph.arrays.get(kernel)
        largest = np.abs(ranges[kernel]).max(0) if fixed is None else np.abs(fixed).max((1, 2, 3))
        # The second term keeps the bias of a nearly dead channel within 32 bits.
        scale = np.maximum(largest / _LARGEST_WEIGHT, np.abs(bias) / steps[x][0] / 2**30 + 1e-12)
        zeros, bias_scale = np.zeros(len(scale), np.int8), scale * steps[x][0]
        step = graph.constant(scale), graph.constant(zeros)
        if fixed is None:
            integers = graph.node("QuantizeLinear", kernel, *step, axis=0)
        else:
            integers = graph.constant(np.rint(fixed / scale[:, None, None, None]).astype(np.int8))
        whole_bias = np.rint(bias / bias_scale).astype(np.int32)
        return [
            graph.node("DequantizeLinear", integers, *step, axis=0),
            graph.node("DequantizeLinear", whole_bias, bias_scale, axis=0),
        ]

    def gelu_factors(x: str) -> list[str]:
        (scale, zero), share = steps[x], (np.array(1 / 256, np.float32), np.zeros((), np.uint8))
        integers = graph.node("QuantizeLinear", x, *names[x])
        steeper = graph.node("DequantizeLinear", integers, np.array(scale * _GELU_SLOPE), zero)
        gate = graph.node("QuantizeLinear", graph.node("Sigmoid", steeper), *share)
        return [rounded(x), graph.node("DequantizeLinear", gate, *share)]

    def rule(graph: Rewriter, node: NodeProto) -> None:
        own = plan.inputs.get(node.name, [])
        if own and node.op_type == "Gelu":
            factors = gelu_factors(node.input[0])
            node.op_type, node.input[:] = "Mul", factors
            return
        if own and node.op_type == "Conv":
            x, kernel, bias = node.input
            node.input[1:] = kernel_and_bias(x, kernel, graph.arrays[bias])
        node.input[:] = [rounded(x) if x in own or x in plan.results else x for x in node.input]

    return graph.rewritten(rule)
