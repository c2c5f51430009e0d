"""Small unquantized arrays that are worked out from a checkpoint's tensors once, at export."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.checkpoint.tensors import Tensor
from engine.graph.builder import Arrays, Graph, Ingredients, Recipe, Value


def derived(graph: Graph, formula: Callable[..., NDArray[Any]], *tensors: Tensor) -> Value:
    """`formula` takes each tensor in float32."""

    def make(source: Ingredients) -> Arrays:
        result = formula(*(tensor.read().astype(np.float32) for tensor in source.tensors))
        return {"values": np.ascontiguousarray(result, np.float32)}

    size = 4 * sum(math.prod(tensor.shape) for tensor in tensors)
    return graph.store(Recipe(tensors[0].name, tensors, make, size, size))["values"]
