"""An ONNX graph under construction, whose tensors choose their layout late.

JAX's maps are NHWC and ONNX's are NCHW. A `Tensor` has JAX's shape, and is stored with its axes
in whatever order its first user asks for. A network then needs a Transpose only at each end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

Shape = tuple[int, ...]
Order = tuple[int, ...]
NCHW = (0, 3, 1, 2)
_OPSET, _IR_VERSION = 20, 9


class UnsupportedError(Exception):
    """An operation that has no translation. The message names it."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value that depends on the input. All others are NumPy arrays."""

    shape: Shape
    """As JAX has it, except that an axis along which it is only broadcast may be 1."""
    order: Order
    """The order of axes in which it is cheapest to store."""
    write: Callable[[Order], str]
    """Adds the nodes that compute it, in an order of axes, and names their result."""
    any_order: bool = False
    """Whether `write` takes any order, or only `order`."""
    affine: Callable[[np.ndarray, np.ndarray], "Tensor"] | None = None
    """Gives `tensor * scale + shift`, each by channel, at no cost: this folds BatchNorm."""
    source: "Tensor | None" = None
    """The tensor of which this is a view, with axes of length 1 added or dropped."""
    written: dict[Order, str] = field(default_factory=dict)


Value = Tensor | np.ndarray


def usual_order(rank: int) -> Order:
    return NCHW if rank == 4 else tuple(range(rank))


def permuted(shape: Shape, order: Order) -> Shape:
    return tuple(shape[axis] for axis in order)


def _long_axes(shape: Shape, order: Order) -> list[int]:
    """Two orders with the same long axes are the same in memory."""
    return [axis for axis in order if shape[axis] != 1]


def common_order(values: Sequence[Value]) -> Order:
    """The order of the largest tensor, or the usual one where that is the same in memory."""
    largest = max((v for v in values if isinstance(v, Tensor)), key=lambda v: np.prod(v.shape))
    usual = usual_order(len(largest.shape))
    same = _long_axes(largest.shape, usual) == _long_axes(largest.shape, largest.order)
    return usual if same else largest.order


class Graph:
    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._known: dict[str, str] = {}

    def constant(self, array: np.ndarray | Sequence[int]) -> str:
        array = array if isinstance(array, np.ndarray) else np.array(array, np.int64)
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def node(self, kind: str, *inputs: str | np.ndarray | Sequence[int], **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        key = repr((kind, names, attributes))
        if key not in self._known:
            name = self._known[key] = f"{self._prefix}{kind}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return self._known[key]

    def finished(self, input: ValueInfoProto, output: ValueInfoProto) -> ModelProto:
        """The model, without the nodes and constants that its output does not need."""
        needed, nodes = {output.name}, []
        for node in reversed(self.nodes):
            if node.name in needed:
                nodes.append(node)
                needed.update(node.input)
        constants = [constant for constant in self.constants if constant.name in needed]
        return helper.make_model(
            helper.make_graph(nodes[::-1], "defectseg", [input], [output], constants),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="fortress-jax",
        )

    def stored(self, x: Value, order: Order) -> str:
        """The name of `x` with its axes in this order."""
        if isinstance(x, np.ndarray):
            return self.constant(x.transpose(order))
        if not x.written:
            first = order if x.any_order else x.order
            x.written[first] = x.write(first)
        if order not in x.written:
            first, name = next(iter(x.written.items()))
            if _long_axes(x.shape, first) == _long_axes(x.shape, order):
                x.written[order] = self.node("Reshape", name, permuted(x.shape, order))
            else:
                x.written[order] = self.node("Transpose", name, perm=[*map(first.index, order)])
        return x.written[order]

    def apply(
        self, kind: str, x: Value, shape: Shape, order: Order, *inputs: Any, **attributes: Any
    ) -> Tensor:
        """One node, which reads `x` and writes its result in the same order."""
        name = self.stored(x, order)
        return Tensor(shape, order, lambda _: self.node(kind, name, *inputs, **attributes))

    def elementwise(self, kind: str, *operands: Value, **attributes: Any) -> Tensor:
        rank = max(len(x.shape) for x in operands)

        def stored(x: Value, order: Order) -> str:
            if isinstance(x, np.ndarray) and x.size == 1:
                return self.constant(x.reshape(()))
            return self.stored(x, order if x.shape else ())

        def write(order: Order) -> str:
            return self.node(kind, *(stored(x, order) for x in operands), **attributes)

        operands = tuple(_collapsed(x) if isinstance(x, np.ndarray) else x for x in operands)
        full = [x for x in operands if isinstance(x, Tensor) and len(x.shape) == rank]
        order = common_order(full) if full else usual_order(rank)
        return Tensor(np.broadcast_shapes(*(x.shape for x in operands)), order, write, True)

    def reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        if shape == x.shape:
            return x
        old, new = (_long_axes(s, tuple(range(len(s)))) for s in (x.shape, shape))
        if permuted(x.shape, tuple(old)) != permuted(shape, tuple(new)):
            flat = self.stored(x, tuple(range(len(x.shape))))
            return Tensor(
                shape, tuple(range(len(shape))), lambda _: self.node("Reshape", flat, shape)
            )
        # Only axes of length 1 come or go, so the others can stay as they are stored.
        long = [new[old.index(axis)] for axis in _long_axes(x.shape, x.order)]
        order = (*(axis for axis in range(len(shape)) if axis not in long), *long)
        if _long_axes(shape, usual_order(len(shape))) == long:
            order = usual_order(len(shape))

        source = x.source or x

        def write(order: Order) -> str:
            name, target = self.stored(source, source.order), permuted(shape, order)
            unchanged = target == permuted(source.shape, source.order)
            return name if unchanged else self.node("Reshape", name, target)

        return Tensor(shape, order, write, source=source)

    def expanded(self, x: Value, shape: Shape) -> Value:
        """With its broadcast axes written out."""
        if x.shape == shape:
            return x
        if isinstance(x, np.ndarray):
            return np.broadcast_to(x, shape)
        x = self.reshaped(x, x.shape or (1,) * len(shape))
        order = common_order([x])
        return self.apply("Expand", x, shape, order, permuted(shape, order))


def shared(x: Value) -> Value:
    """For a value with several users: folding one's arithmetic into it would compute it twice."""
    return replace(x, affine=None) if isinstance(x, Tensor) else x


def _collapsed(array: np.ndarray) -> np.ndarray:
    for axis in range(array.ndim):
        first = array.take([0], axis) if array.size else array
        if (array == first).all():
            array = first
    return array
