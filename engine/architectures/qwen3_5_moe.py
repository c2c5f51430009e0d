"""Qwen3.5 and 3.6 with routed experts, and a shared one that has a gate of its own."""

from engine.architectures.dense import gated_mlp
from engine.architectures.qwen3_5 import hybrid_decoder
from engine.architectures.qwen3_moe import routed_experts
from engine.checkpoint.config import Config
from engine.graph.activation import sigmoid_gated
from engine.graph.builder import Graph, Value
from engine.graph.router import router_logits


def build(graph: Graph, config: Config) -> None:
    config = config.with_defaults(num_key_value_heads=2, norm_topk_prob=True)
    config.choice("norm_topk_prob", [True])
    shared_inner = config.count("shared_expert_intermediate_size")

    def mlp(graph: Graph, name: str, x: Value) -> Value:
        routed = routed_experts(graph, config, name, x)
        shared = gated_mlp(graph, x, f"{name}.shared_expert", shared_inner)
        gate = router_logits(graph, x, f"{name}.shared_expert_gate", 1)
        return graph.op("Add", routed, sigmoid_gated(graph, shared, gate))

    hybrid_decoder(graph, config, mlp)
