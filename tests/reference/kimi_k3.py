"""Kimi K3 in plain float64 numpy, written from descriptions of it, since transformers has none.

It shares no code with the engine, and has no cache: each call reads the whole text.
"""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def rms(x, epsilon):
    return np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + epsilon)


class KimiK3:
    def __init__(self, config, tensors):
        self.config, self.tensors = config, tensors

    def logits(self, ids):
        running, snapshots = self.tensors["model.embed_tokens.weight"][ids], []
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            x = self.depth_mix([*snapshots, running], f"{name}.self_attention_res")
            if layer % self.config["attn_res_block_size"] == 0:
                snapshots, running = [*snapshots, running], 0
            is_kda = layer + 1 in self.config["linear_attn_config"]["kda_layers"]
            x = self.norm(x, f"{name}.input_layernorm")
            running = running + (self.kda if is_kda else self.mla)(x, f"{name}.self_attn")
            x = self.depth_mix([*snapshots, running], f"{name}.mlp_res")
            x = self.norm(x, f"{name}.post_attention_layernorm")
            if layer < self.config["first_k_dense_replace"]:
                running = running + self.mlp(x, f"{name}.mlp")
            else:
                running = running + self.moe(x, f"{name}.block_sparse_moe")
        x = self.depth_mix([*snapshots, running], "model.output_attn_res")
        return self.linear(self.norm(x, "model.norm"), "lm_head")

    def linear(self, x, name):
        return x @ self.tensors[f"{name}.weight"].T

    def norm(self, x, name, epsilon=None):
        return x / rms(x, epsilon or self.config["rms_norm_eps"]) * self.tensors[f"{name}.weight"]

    def depth_mix(self, entries, name):
        scores = [self.linear(self.norm(v, f"{name}_norm"), f"{name}_proj") for v in entries]
        shares = softmax(np.hstack(scores))
        return sum(shares[:, [index]] * v for index, v in enumerate(entries))

    def kda(self, x, name):
        own = self.config["linear_attn_config"]
        heads, size, taps = own["num_heads"], own["head_dim"], own["short_conv_kernel_size"]

        def convolved(kind):
            padded = np.pad(self.linear(x, f"{name}.{kind}_proj"), ((taps - 1, 0), (0, 0)))
            kernel = self.tensors[f"{name}.{kind}_conv1d.weight"][:, 0].T
            y = np.array([(padded[t : t + taps] * kernel).sum(axis=0) for t in range(len(x))])
            return (y * sigmoid(y)).reshape(-1, heads, size)

        q, k, v = map(convolved, "qkv")
        q, k = (y / np.sqrt((y * y).sum(axis=-1, keepdims=True) + 1e-6) for y in (q, k))
        raw = self.linear(self.linear(x, f"{name}.f_a_proj"), f"{name}.f_b_proj")
        raw = (raw + self.tensors[f"{name}.dt_bias"]).reshape(-1, heads, size)
        rates = np.exp(self.tensors[f"{name}.A_log"][:heads, None])
        decay = np.exp(own["gate_lower_bound"] * sigmoid(rates * raw))
        beta = sigmoid(self.linear(x, f"{name}.b_proj"))
        read = np.zeros_like(v)
        for head in range(heads):
            memory = np.zeros((size, size))
            for t in range(len(x)):
                memory *= decay[t, head][:, None]
                memory += beta[t, head] * np.outer(k[t, head], v[t, head] - k[t, head] @ memory)
                read[t, head] = q[t, head] @ memory / np.sqrt(size)
        return self.gated_output(self.norm(read, f"{name}.o_norm"), x, name)

    def mla(self, x, name):
        rank, own = self.config["kv_lora_rank"], self.config["qk_nope_head_dim"]
        by_head = len(x), self.config["num_attention_heads"], -1
        q = self.norm(self.linear(x, f"{name}.q_a_proj"), f"{name}.q_a_layernorm", 1e-6)
        q = self.linear(q, f"{name}.q_b_proj").reshape(by_head)
        latent, shared = np.hsplit(self.linear(x, f"{name}.kv_a_proj_with_mqa"), [rank])
        latent = self.norm(latent, f"{name}.kv_a_layernorm", 1e-6)
        k, v = np.dsplit(self.linear(latent, f"{name}.kv_b_proj").reshape(by_head), [own])
        scores = np.einsum("thd,shd->hts", q[..., :own], k)
        scores += np.einsum("thd,sd->hts", q[..., own:], shared)
        scores = np.where(np.tri(len(x)), scores / np.sqrt(q.shape[-1]), -np.inf)
        return self.gated_output(np.einsum("hts,shd->thd", softmax(scores), v), x, name)

    def gated_output(self, heads, x, name):
        gated = heads.reshape(len(x), -1) * sigmoid(self.linear(x, f"{name}.g_proj"))
        return self.linear(gated, f"{name}.o_proj")

    def mlp(self, x, name, parts=("gate_proj", "up_proj", "down_proj")):
        g, u = (self.linear(x, f"{name}.{part}") for part in parts[:2])
        a, b = self.config["activation_situ_beta"], self.config["activation_situ_linear_beta"]
        y = a * np.tanh(g / a) * sigmoid(g) * b * np.tanh(u / b)
        return self.linear(y, f"{name}.{parts[2]}")

    def moe(self, x, name):
        scores = sigmoid(self.linear(x, f"{name}.gate"))
        ranks = scores + self.tensors[f"{name}.gate.e_score_correction_bias"]
        latent = self.linear(x, f"{name}.routed_expert_down_proj")
        y = np.zeros_like(latent)
        for t in range(len(x)):
            chosen = np.argsort(-ranks[t])[: self.config["num_experts_per_token"]]
            for expert in chosen:
                output = self.mlp(latent[t], f"{name}.experts.{expert}", ("w1", "w3", "w2"))
                y[t] += output * scores[t, expert] / scores[t, chosen].sum()
        y = self.norm(y * self.config["routed_scaling_factor"], f"{name}.routed_expert_norm")
        y = self.linear(y, f"{name}.routed_expert_up_proj")
        return y + self.mlp(x, f"{name}.shared_experts")
