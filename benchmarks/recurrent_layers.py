"""What a recurrent layer costs beside the same model's attention layer, on random weights.

python -m benchmarks.recurrent_layers

The layers have the widths of Qwen3.6-35B-A3B, Kimi Linear and LFM2-1.2B, with a tiny MLP.
"""

import tempfile
from pathlib import Path

import click

from benchmarks.sparse_attention import measure, open_layer

_ONE_LAYER = {"vocab_size": 256, "num_hidden_layers": 1, "intermediate_size": 64}
# The name of the recurrent kind of layer, and the config.
MODELS = {
    "Gated DeltaNet": (
        "linear_attention",
        {
            "model_type": "qwen3_5",
            "hidden_size": 2048,
            "num_attention_heads": 16,
            "num_key_value_heads": 2,
        },
    ),
    "KDA": (
        "linear_attention",
        {
            "model_type": "kimi_linear",
            "hidden_size": 2304,
            "num_attention_heads": 32,
            "kv_lora_rank": 512,
            "qk_nope_head_dim": 128,
            "qk_rope_head_dim": 64,
            "v_head_dim": 128,
        },
    ),
    "Gated convolution": (
        "conv",
        {"model_type": "lfm2", "hidden_size": 2048, "num_attention_heads": 32},
    ),
}
_CONTEXT = 2000


@click.command(help=__doc__)
@click.option("--precision", type=click.Choice(["int4", "int8", "float"]), default="int8")
@click.option("--threads", default=0)
@click.option("--rounds", default=3)
def main(precision, threads, rounds):
    def costs(config, kind):
        with tempfile.TemporaryDirectory() as folder:
            values = _ONE_LAYER | config | {"layer_types": [kind]}
            return measure(open_layer(Path(folder), values, precision, threads), _CONTEXT, rounds)

    for name, (kind, config) in MODELS.items():
        both = costs(config, kind), costs(config, "full_attention")
        for task, recurrent, attention in zip(("writing", "reading"), *both, strict=False):
            print(
                f"{name} {task}: {recurrent * 1e3:.2f} ms a token, {recurrent / attention:.2f}x "
                f"attention's {attention * 1e3:.2f} at {_CONTEXT:,} tokens"
            )


if __name__ == "__main__":
    main()
