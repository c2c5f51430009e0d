"""Saves kernel launches on CUDA, where a small operator costs as much as a tenth of a product."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from engine.graph.builder import CONTRIB, Node

# Which input of each norm is its weight.
_NORM_WEIGHTS = {"SimplifiedLayerNormalization": 1, "SkipSimplifiedLayerNormalization": 2}

# Gives the node that makes a value, if just one node reads that value.
Source = Callable[[str], Node | None]
# Given a Mul and the source of its first input, the nodes that take the place of some others.
Rewrite = Callable[[Node, Node, Source], dict[str, list[Node]]]


def fused(nodes: Sequence[Node]) -> list[Node]:
    """Nodes that read only constants cost nothing: ONNX Runtime folds them while loading."""
    for rewrite in (_gate, _scaled_norm, _scaled_gate):
        nodes = _rewritten(nodes, rewrite)
    return list(nodes)


def _rewritten(nodes: Sequence[Node], rewrite: Rewrite) -> list[Node]:
    readers = Counter(name for node in nodes for name in node.inputs)
    sources = {name: node for node in nodes for name in node.outputs if readers[name] == 1}
    replaced: dict[str, list[Node]] = {}
    for node in nodes:
        if node.op == "Mul" and (source := sources.get(node.inputs[0])):
            replaced |= rewrite(node, source, sources.get)
    return [each for node in nodes for each in replaced.get(node.name, [node])]


def _gate(mul: Node, swish: Node, source_of: Source) -> dict[str, list[Node]]:
    split = source_of(mul.inputs[1])
    if not (swish.op == "QuickGelu" and split and split is source_of(swish.inputs[0])):
        return {}
    if split.op != "Split" or split.outputs != (swish.inputs[0], mul.inputs[1]):
        return {}
    alpha = {"activation_alpha": swish.attributes["alpha"]}
    gate = Node(mul.name, "SwiGLU", CONTRIB, split.inputs[:1], mul.outputs, alpha)
    return {split.name: [], swish.name: [], mul.name: [gate]}


def _scaled_norm(mul: Node, norm: Node, source_of: Source) -> dict[str, list[Node]]:
    if norm.op not in _NORM_WEIGHTS or norm.outputs[0] != mul.inputs[0] or not _scales(mul):
        return {}
    steps = _with_input_scaled(norm, _NORM_WEIGHTS[norm.op], mul.inputs[1])
    steps[-1] = replace(steps[-1], outputs=(*mul.outputs, *norm.outputs[1:]))
    return {norm.name: steps, mul.name: []}


def _scaled_gate(mul: Node, gate: Node, source_of: Source) -> dict[str, list[Node]]:
    """The gate is linear in the up projection, whose rows' step sizes can take the scales."""
    product = source_of(gate.inputs[0]) if gate.op == "SwiGLU" and _scales(mul) else None
    if not product or product.op != "MatMulNBits":
        return {}
    scales = mul.inputs[1]
    ones, both, column = (f"{scales}.{name}" for name in ("ones", "both", "column"))
    factors = [
        Node(ones, "Div", "", (scales, scales), (ones,), {}),
        Node(both, "Concat", "", (ones, scales), (both,), {"axis": 0}),
        Node(column, "Flatten", "", (both,), (column,), {"axis": 1}),
    ]
    return {
        product.name: [*factors, *_with_input_scaled(product, 2, column)],
        gate.name: [replace(gate, outputs=mul.outputs)],
        mul.name: [],
    }


def _scales(mul: Node) -> bool:
    return mul.inputs[1].endswith(":input_scales")


def _with_input_scaled(node: Node, index: int, factors: str) -> list[Node]:
    scaled = f"{node.name}.scaled"
    inputs = (*node.inputs[:index], scaled, *node.inputs[index + 1 :])
    scaling = Node(scaled, "Mul", "", (node.inputs[index], factors), (scaled,), {})
    return [scaling, replace(node, inputs=inputs)]
