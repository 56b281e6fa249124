"""Runs the layers of examples/models beside transformers, and compiles them at their real sizes.

Usage: decoder_layers.py PATH_TO_HEDDLE
"""

import re
import unittest

import torch
import transformers
from command import ROOT, CommandTest
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

Tensors = dict[str, torch.Tensor]
DEVICES = ["vulkan", "cuda-sim:sm_90a"]
# Two sequences: their prompts, and then a token each, twice.
CALLS = [(70, 5), (1, 1), (1, 1)]
PAGE, PAGES = 16, 5
SIZES = {
    "vocab_size": 8,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def random_model(config: transformers.PretrainedConfig) -> torch.nn.Module:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    model = transformers.AutoModel.from_config(config, attn_implementation="eager").eval()
    for name, tensor in model.state_dict().items():
        tensor.normal_(0, 0.5 if tensor.ndim == 1 or "conv" in name else 0.15)
    return model


def weights_of(model: torch.nn.Module) -> Tensors:
    return {f"model.{name}": tensor.clone() for name, tensor in model.state_dict().items()}


def results_of(model: torch.nn.Module, calls: list[list[torch.Tensor]]) -> list[torch.Tensor]:
    """The last layer's output for each call, with each sequence on a cache of its own."""
    outputs: list[torch.Tensor] = []
    model.layers[-1].register_forward_hook(
        lambda _, __, y: (
            outputs.append(y[0].reshape(-1, 64)) if isinstance(y, tuple) else outputs.append(y[0])
        )
    )
    caches = [None, None]
    for call in calls:
        for i, x in enumerate(call):
            caches[i] = model(
                inputs_embeds=x[None], past_key_values=caches[i], use_cache=True
            ).past_key_values
    return [torch.cat(outputs[i : i + 2]) for i in range(0, len(outputs), 2)]


def places(before: list[int], counts: tuple[int, ...], axes: int) -> Tensors:
    """The sequences' pages alternate, and their states are in the other order."""
    table = torch.arange(2 * PAGES).reshape(PAGES, 2).T
    positions = [torch.arange(start, start + n) for start, n in zip(before, counts, strict=True)]
    arrays = {
        "positions": torch.cat(positions).expand(axes, -1).squeeze(0),
        "slots": torch.cat(
            [table[i][at // PAGE] * PAGE + at % PAGE for i, at in enumerate(positions)]
        ),
        "page_table": table,
        "kv_len": torch.tensor(before) + torch.tensor(counts),
        "q_start": torch.tensor([0, counts[0], sum(counts)]),
        "state_slots": torch.tensor([1, 0]),
    }
    return {name: array.int().contiguous() for name, array in arrays.items()}


class Layers(CommandTest):
    def compare(
        self,
        name: str,
        model: torch.nn.Module,
        weights: Tensors,
        states: dict[str, tuple[int, ...]],
        axes: int = 1,
    ) -> None:
        calls = [[torch.randn(n, 64) for n in counts] for counts in CALLS]
        expected = results_of(model, calls)
        for device in DEVICES:
            held = {f"model.layers.{key}": torch.zeros(shape) for key, shape in states.items()}
            before = [0, 0]
            for counts, call, wanted in zip(CALLS, calls, expected, strict=True):
                given = weights | held | places(before, counts, axes) | {"x": torch.cat(call)}
                save_file(given, self.folder / "in.safetensors")
                outs = [f"--out={key}={key}.safetensors" for key in ["y", *held]]
                self.heddle(
                    "run",
                    f"{ROOT}/examples/models/{name}.hd",
                    "--weights=in.safetensors",
                    f"--device={device}",
                    *outs,
                )
                held = {
                    key: load_file(self.folder / f"{key}.safetensors")[key].clone() for key in held
                }
                got = load_file(self.folder / "y.safetensors")["y"]
                error = float((got - wanted).abs().max() / wanted.abs().max())
                print(f"{name} on {device}, {counts} tokens: error {error:.1e}")
                self.assertLess(error, 1e-5)
                before = [a + b for a, b in zip(before, counts, strict=True)]

    def test_gemma3(self) -> None:
        model = random_model(
            transformers.Gemma3TextConfig(
                **SIZES,
                num_hidden_layers=1,
                intermediate_size=96,
                num_key_value_heads=2,
                head_dim=32,
                sliding_window=24,
                query_pre_attn_scalar=64,
            )
        )
        cache = (2 * PAGES, PAGE, 2, 32)
        self.compare(
            "gemma3",
            model,
            weights_of(model),
            {"0.self_attn.keys": cache, "0.self_attn.values": cache},
        )

    def test_gpt_oss(self) -> None:
        model = random_model(
            transformers.GptOssConfig(
                **SIZES,
                num_hidden_layers=1,
                intermediate_size=96,
                num_key_value_heads=2,
                head_dim=16,
                sliding_window=24,
                num_local_experts=8,
                num_experts_per_tok=2,
            )
        )
        weights = weights_of(model) | {"freqs": model.rotary_emb.inv_freq}
        for part in ("gate_up_proj", "down_proj"):
            name, held = (
                f"model.layers.0.mlp.experts.{part}",
                getattr(model.layers[0].mlp.experts, part),
            )
            shape = (8, held.shape[2], held.shape[1] // 32)
            blocks = weights[f"{name}_blocks"] = torch.randint(
                0, 256, (*shape, 16), dtype=torch.uint8
            )
            scales = weights[f"{name}_scales"] = torch.randint(122, 126, shape, dtype=torch.uint8)
            held.data = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
            del weights[name]
        cache = (2 * PAGES, PAGE, 2, 16)
        self.compare(
            "gpt_oss", model, weights, {"0.self_attn.keys": cache, "0.self_attn.values": cache}
        )

    def test_deepseek_v3(self) -> None:
        yarn = {
            "rope_type": "yarn",
            "rope_theta": 1e4,
            "factor": 40.0,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "original_max_position_embeddings": 4096,
        }
        model = random_model(
            transformers.DeepseekV3Config(
                **SIZES,
                num_hidden_layers=1,
                first_k_dense_replace=0,
                num_key_value_heads=4,
                moe_intermediate_size=32,
                q_lora_rank=48,
                kv_lora_rank=32,
                qk_nope_head_dim=16,
                qk_rope_head_dim=16,
                v_head_dim=24,
                n_routed_experts=16,
                num_experts_per_tok=3,
                n_group=4,
                topk_group=2,
                max_position_embeddings=163840,
                rope_parameters=yarn,
            )
        )
        # It is saved as the published checkpoint is, with each expert by itself.
        model.save_pretrained(self.folder)
        weights = {
            f"model.{name}": tensor
            for name, tensor in load_file(self.folder / "model.safetensors").items()
        }
        self.assertIn("model.layers.0.mlp.experts.15.up_proj.weight", weights)
        weights["freqs"] = model.rotary_emb.inv_freq
        self.compare(
            "deepseek_v3", model, weights, {"0.self_attn.latents": (2 * PAGES, PAGE, 1, 48)}
        )

    def test_qwen3_5(self) -> None:
        rope = {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.5,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        }
        model = random_model(
            transformers.Qwen3_5TextConfig(
                **SIZES,
                num_hidden_layers=2,
                layer_types=["linear_attention", "full_attention"],
                intermediate_size=96,
                num_key_value_heads=2,
                head_dim=32,
                linear_num_key_heads=2,
                linear_num_value_heads=4,
                linear_key_head_dim=32,
                linear_value_head_dim=16,
                rope_parameters=rope,
            )
        )
        states = {"0.linear_attn.window": (2, 192, 3), "0.linear_attn.memory": (2, 4, 32, 16)}
        cache = (2 * PAGES, PAGE, 2, 32)
        self.compare(
            "qwen3_5",
            model,
            weights_of(model),
            {**states, "1.self_attn.keys": cache, "1.self_attn.values": cache},
            axes=3,
        )

    def test_real_sizes_do_not_spill(self) -> None:
        for path in sorted((ROOT / "examples/models").glob("*.hd")):
            real = re.findall(r"--set (\S+)", path.read_text())
            for target, element in (("sm_90a", "bf16"), ("rdna3", "f16")):
                for tokens, sequences in ((1, 1), (2048, 4)):
                    sizes = [
                        f"n={tokens}",
                        f"b={sequences}",
                        f"b1={sequences + 1}",
                        "p=256",
                        "pages=1024",
                        *["states=8"] * ("states" in path.read_text()),
                    ]
                    settings = [*real, *sizes, f"activations={element}", f"weights={element}"]
                    with self.subTest(path.stem, target=target, tokens=tokens):
                        report = self.heddle(
                            "inspect",
                            str(path),
                            f"--for={target}",
                            *(f"--set={each}" for each in settings),
                        )
                        self.assertEqual(
                            [k["name"] for k in report["kernels"] if k["spill_bytes"] != 0], []
                        )


if __name__ == "__main__":
    unittest.main()
