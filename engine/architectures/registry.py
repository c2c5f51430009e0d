"""The table of model families. It imports each by name, so that a frozen app can see them."""

from collections.abc import Callable
from dataclasses import dataclass

from engine.architectures import (
    deepseek_v3,
    gemma3,
    gemma4,
    glm4_moe,
    glm4_moe_lite,
    glm_moe_dsa,
    gpt_oss,
    granite,
    granite_hybrid,
    inkling,
    kimi_k3,
    kimi_linear,
    lfm2,
    llama,
    minimax_m3,
    mistral,
    olmoe,
    phi3,
    qwen2,
    qwen3,
    qwen3_5,
    qwen3_5_moe,
    qwen3_moe,
    smollm3,
)
from engine.chat import formats
from engine.checkpoint.config import Config
from engine.checkpoint.tensors import Weights
from engine.errors import DunnockError
from engine.graph.builder import Graph
from engine.options import Precision


@dataclass(frozen=True)
class Architecture:
    label: str
    build: Callable[[Graph, Config], None]
    chat_format: formats.ChatFormat
    # Every `model_type` and class name that selects it, the usual `model_type` first.
    names: str
    # A kind of attention that is worth naming to the user.
    attention: str = ""

    @property
    def model_type(self) -> str:
        return self.names.split()[0]

    def graph(self, config: Config, precision: Precision) -> Graph:
        return self.built(Graph(precision), config)

    def built(self, graph: Graph, config: Config) -> Graph:
        if not _stated_name(config):
            graph.notices.append(
                f"config.json names no architecture. The tensors are those of {self.label}, "
                "so the model is loaded as that."
            )
        self.build(graph, config)
        return graph

    def attention_in(self, graph: Graph) -> str:
        return "full attention" if self.attention == "MSA" and not graph.msa else self.attention


ARCHITECTURES = (
    Architecture("Llama", llama.build, formats.LLAMA3, "llama LlamaForCausalLM"),
    Architecture("Mistral", mistral.build, formats.MISTRAL, "mistral MistralForCausalLM"),
    Architecture("Qwen2", qwen2.build, formats.CHATML, "qwen2 Qwen2ForCausalLM"),
    Architecture("Qwen3", qwen3.build, formats.CHATML, "qwen3 Qwen3ForCausalLM"),
    Architecture("Qwen3-MoE", qwen3_moe.build, formats.CHATML, "qwen3_moe Qwen3MoeForCausalLM"),
    Architecture(
        "Qwen3.5",
        qwen3_5.build,
        formats.QWEN3_5,
        "qwen3_5 qwen3_5_text Qwen3_5ForConditionalGeneration Qwen3_5ForCausalLM",
        "Gated DeltaNet",
    ),
    Architecture(
        "Qwen3.5-MoE",
        qwen3_5_moe.build,
        formats.QWEN3_5,
        "qwen3_5_moe qwen3_5_moe_text Qwen3_5MoeForConditionalGeneration Qwen3_5MoeForCausalLM",
        "Gated DeltaNet",
    ),
    Architecture("SmolLM3", smollm3.build, formats.CHATML, "smollm3 SmolLM3ForCausalLM"),
    Architecture("Granite", granite.build, formats.GRANITE, "granite GraniteForCausalLM"),
    Architecture(
        "Granite 4",
        granite_hybrid.build,
        formats.GRANITE,
        "granitemoehybrid GraniteMoeHybridForCausalLM",
    ),
    Architecture(
        "Gemma 3",
        gemma3.build,
        formats.GEMMA3,
        "gemma3 gemma3_text Gemma3ForConditionalGeneration Gemma3ForCausalLM",
    ),
    Architecture(
        "Gemma 4",
        gemma4.build,
        formats.GEMMA4,
        "gemma4 gemma4_text Gemma4ForConditionalGeneration Gemma4ForCausalLM",
    ),
    Architecture(
        "Gemma 4",
        gemma4.build_unified,
        formats.GEMMA4,
        "gemma4_unified gemma4_unified_text Gemma4UnifiedForConditionalGeneration "
        "Gemma4UnifiedForCausalLM",
    ),
    Architecture("Phi-3/4", phi3.build, formats.PHI, "phi3 Phi3ForCausalLM"),
    Architecture("LFM2", lfm2.build, formats.LFM2, "lfm2 Lfm2ForCausalLM"),
    Architecture("OLMoE", olmoe.build, formats.TULU, "olmoe OlmoeForCausalLM"),
    Architecture("gpt-oss", gpt_oss.build, formats.HARMONY, "gpt_oss GptOssForCausalLM"),
    Architecture(
        "GLM-5", glm_moe_dsa.build, formats.GLM, "glm_moe_dsa GlmMoeDsaForCausalLM", "DSA"
    ),
    Architecture("GLM-4-MoE", glm4_moe.build, formats.GLM, "glm4_moe Glm4MoeForCausalLM"),
    Architecture(
        "GLM-4-MoE-Lite",
        glm4_moe_lite.build,
        formats.GLM,
        "glm4_moe_lite Glm4MoeLiteForCausalLM",
        "MLA",
    ),
    Architecture(
        "DeepSeek-V3",
        deepseek_v3.build,
        formats.DEEPSEEK,
        "deepseek_v3 DeepseekV3ForCausalLM",
        "MLA",
    ),
    Architecture(
        "MiniMax-M3",
        minimax_m3.build,
        formats.MINIMAX_M3,
        "minimax_m3_vl minimax_m3 minimax_m3_vl_text MiniMaxM3SparseForConditionalGeneration "
        "MiniMaxM3SparseForCausalLM MiniMaxM3VLForCausalLM",
        "MSA",
    ),
    Architecture(
        "Inkling",
        inkling.build,
        formats.INKLING,
        "inkling_mm_model InklingForConditionalGeneration",
    ),
    Architecture(
        "Kimi Linear",
        kimi_linear.build,
        formats.KIMI_K2,
        "kimi_linear KimiLinearForCausalLM",
        "KDA",
    ),
    Architecture(
        "Kimi K3", kimi_k3.build, formats.KIMI_K3, "kimi_k3 KimiK3ForConditionalGeneration", "KDA"
    ),
)


def find_architecture(config: Config, weights: Weights | None = None) -> Architecture:
    """Goes by the config's names. Some conversions of GLM have none, so its tensors count too."""
    name = _stated_name(config)
    if not name and glm_moe_dsa.recognises(config, weights):
        name = "glm_moe_dsa"
    for architecture in ARCHITECTURES:
        if name in architecture.names.split():
            return architecture
    problem = (
        f"The architecture {name!r:.80} is not supported."
        if name
        else "config.json names no architecture: it has neither architectures nor model_type."
    )
    supported = ", ".join(each.model_type for each in ARCHITECTURES)
    raise DunnockError(f"{problem} Supported: {supported}.")


def select_architecture(config: Config, weights: Weights | None = None) -> Architecture:
    """Also refuses config values that the family does not implement."""
    architecture = find_architecture(config, weights)
    architecture.graph(config, "float")
    return architecture


def _stated_name(config: Config) -> object:
    classes = config.get("architectures")
    first = classes[0] if classes and isinstance(classes, list) else None
    return first or config.get("model_type")
