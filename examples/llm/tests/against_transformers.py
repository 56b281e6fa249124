"""Checks heddle-llm against transformers in float32, on a published model and on random ones.

Usage: against_transformers.py PATH_TO_HEDDLE_LLM [unittest's arguments]
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from gguf import GGMLQuantizationType as Format
from huggingface_hub import snapshot_download
from make_tiny import AWKWARD, DECOMPOSED, styled
from numpy.typing import NDArray
from safetensors.torch import load_file
from tokenizers import Tokenizer, normalizers

HEDDLE_LLM = sys.argv.pop(1)
PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n",
    "In 1969, after a journey of 384,400 km, two people walked on the Moon. They",
]
SMALL = {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}
RANDOM_PROMPTS = [[5, 250, 17, 99, 3, 3, 180], [42]]
# Where each K format keeps its f16 scales. Its other bytes may hold anything.
SCALE_OFFSETS = {
    Format.Q2_K: [80, 82],
    Format.Q3_K: [108],
    Format.Q4_K: [0, 2],
    Format.Q5_K: [0, 2],
    Format.Q6_K: [208],
}


def heddle_llm(*arguments: object) -> Any:  # noqa: ANN401
    command = [HEDDLE_LLM, "--json", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def smol_folder() -> Path:
    patterns = ["*.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=patterns))


def random_model(config: transformers.PretrainedConfig) -> transformers.PreTrainedModel:
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    for name, weight in model.named_parameters():
        weight.normal_(1 if "norm" in name else 0, 0.2)
    return model


def random_blocks(rng: np.random.Generator, shape: torch.Size, kind: Format) -> NDArray[np.uint8]:
    """Random codes, with scales that make the values' spread about 0.1 and their mean about 0."""
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = rng.integers(0, 256, (shape.numel() // 256, size), dtype=np.uint8)
    signs = rng.choice([-1.0, 1.0], (len(blocks), 1))

    def with_scale(scale: float) -> NDArray[np.uint8]:
        for offset in SCALE_OFFSETS[kind]:
            blocks[:, offset : offset + 2] = (signs * scale).astype(np.float16).view(np.uint8)
        return blocks.reshape(*shape[:-1], -1)

    return with_scale(0.1 / float(gguf.dequantize(with_scale(1), kind).std()))


def gguf_writer(path: Path, config: transformers.PretrainedConfig) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, "qwen2" if config.model_type == "qwen2" else "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    return writer


def add_weight(
    writer: gguf.GGUFWriter, name: str, rows: NDArray[Any], head_size: int, kind: Format | None
) -> None:
    """Under llama.cpp's name. For a Llama, the halves of each head of q and k are interleaved."""
    if writer.arch == "llama" and ("q_proj" in name or "k_proj" in name):
        rows = rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    writer.add_tensor(names.get_name(name, (".weight", ".bias")), rows, raw_dtype=kind)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class AgainstTransformers(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(torch.no_grad())

    def compare(self, model: transformers.PreTrainedModel, path: Path, *arguments: object) -> Any:  # noqa: ANN401
        """Each id must be the model's greedy choice after those before it, with its logits."""
        saved = self.folder / "logits.safetensors"
        report = heddle_llm(path, *arguments, "--no-stop", "--logits", saved)
        worst = 0.0
        for index, completion in enumerate(report["completions"]):
            prompt, ids = completion["prompt"], completion["ids"]
            wanted = model(torch.tensor([prompt + ids[:-1]])).logits[0, len(prompt) - 1 :]
            self.assertEqual(ids, wanted.argmax(1).tolist())
            errors = (load_file(saved)[str(index)] - wanted).abs().amax(1)
            error = float((errors / (wanted.amax(1) - wanted.amin(1))).max())
            self.assertLess(error, 1e-3)
            worst = max(worst, error)
        print(f"{path.name}: logits within {worst:.1e} of their range", file=sys.stderr)
        saved.unlink()
        return report

    def compare_random(self, model: transformers.PreTrainedModel, path: Path, rows: int) -> None:
        prompts = [f"--ids={','.join(map(str, prompt))}" for prompt in RANDOM_PROMPTS]
        self.compare(model, path, *prompts, "--tokens=16", "--context=64", f"--chunk={rows}")

    def test_published_model(self) -> None:
        folder = smol_folder()
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        report = self.compare(model, folder, *PROMPTS, "--tokens=32")
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        for text, completion in zip(PROMPTS, report["completions"], strict=True):
            self.assertEqual(completion["prompt"], tokenizer.encode(text))
            self.assertEqual(len(completion["ids"]), 32)
            self.assertEqual(completion["text"], tokenizer.decode(completion["ids"]))

        counters = report["counters"]
        self.assertEqual(counters["compiles_after_loading"], 0)
        self.assertEqual(counters["allocations_after_loading"], 0)
        self.assertEqual(counters["submits"], 32)
        self.assertLessEqual(counters["dispatches_per_submit"], 10 * 30 + 6)
        planned = 2 * model.num_parameters() + counters["cache_bytes"] + counters["scratch_bytes"]
        self.assertLess(counters["device_bytes"], 1.1 * planned)

    def test_tokenizer(self) -> None:
        folder = smol_folder()
        published = Tokenizer.from_file(str(folder / "tokenizer.json"))
        rng = random.Random(1)
        letters = "".join(AWKWARD + DECOMPOSED)
        texts = [*AWKWARD, *PROMPTS, "<|im_start|>user\n<|im_end|>", "ab" * 20000]
        texts += [Path(__file__).read_text()]
        texts += ["".join(rng.choices(letters, k=40)) for _ in range(300)]
        shutil.copy(folder / "config.json", self.folder)
        (self.folder / "model.safetensors").symlink_to(folder / "model.safetensors")
        variants = [styled(published, style) for style in ["gpt-2", "llama-bpe", "qwen2"]]
        variants[-1].normalizer = normalizers.NFC()
        for tokenizer in [published, *variants]:
            tokenizer.save(str(self.folder / "tokenizer.json"))
            found = heddle_llm(self.folder, "--tokenize", "--", *texts)
            for text, ids in zip(texts, found, strict=True):
                self.assertEqual(ids, tokenizer.encode(text).ids, repr(text))

        chat = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
            [{"role": "user", "content": "Why?"}], add_generation_prompt=True
        )
        self.assertEqual(heddle_llm(folder, "--tokenize", "--chat", "Why?"), [chat["input_ids"]])

    def test_k_formats_with_llama3_rope_and_a_tied_table(self) -> None:
        rope = {
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        }
        sizes = SMALL | {"hidden_size": 256, "intermediate_size": 512}
        config = transformers.LlamaConfig(**sizes, rope_parameters=rope, tie_word_embeddings=True)
        model = random_model(config)
        writer = gguf_writer(self.folder / "k_formats.gguf", config)
        unscaled = 500.0 ** (-torch.arange(32) / 32)
        writer.add_tensor("rope_freqs.weight", (unscaled / model.model.rotary_emb.inv_freq).numpy())
        kinds = {"q_proj": Format.Q4_K, "k_proj": Format.Q5_K, "o_proj": Format.Q3_K}
        kinds |= {"gate_proj": Format.Q4_K, "up_proj": Format.Q2_K, "down_proj": Format.Q5_K}
        rng = np.random.default_rng(1)
        for name, weight in model.named_parameters():
            kind = kinds.get(name.split(".")[-2], Format.Q6_K) if weight.dim() == 2 else None
            stored = weight.numpy() if kind is None else random_blocks(rng, weight.shape, kind)
            if kind is not None:
                weight.copy_(torch.from_numpy(gguf.dequantize(stored, kind)))
            add_weight(writer, name, stored, 64, kind)
        finish(writer)
        self.compare_random(model, self.folder / "k_formats.gguf", rows=4)

    def test_experts_in_shards_and_in_gguf(self) -> None:
        config = transformers.MixtralConfig(**SMALL, num_local_experts=6, num_experts_per_tok=2)
        model = random_model(config)
        model.save_pretrained(self.folder / "mixtral", max_shard_size="300KB")
        shards = list((self.folder / "mixtral").glob("*.safetensors"))
        self.assertGreater(len(shards), 1)
        self.compare_random(model, self.folder / "mixtral", rows=4)

        writer = gguf_writer(self.folder / "mixtral.gguf", config)
        writer.add_expert_count(6)
        writer.add_expert_used_count(2)
        saved = {name: value for shard in shards for name, value in load_file(shard).items()}
        for name, value in saved.items():
            if ".experts.0." in name:
                stack = np.stack([saved[name.replace("ts.0.", f"ts.{i}.")] for i in range(6)])
                add_weight(writer, name.replace("ts.0.", "ts."), stack, 16, None)
            elif ".experts." not in name:
                add_weight(writer, name, value.numpy(), 16, None)
        finish(writer)
        self.compare_random(model, self.folder / "mixtral.gguf", rows=1)

    def test_qwen2_with_biases(self) -> None:
        model = random_model(transformers.Qwen2Config(**SMALL))
        model.save_pretrained(self.folder / "qwen2")
        self.compare_random(model, self.folder / "qwen2", rows=1)
        writer = gguf_writer(self.folder / "qwen2.gguf", model.config)
        for name, weight in model.named_parameters():
            add_weight(writer, name, weight.numpy(), 16, None)
        finish(writer)
        self.compare_random(model, self.folder / "qwen2.gguf", rows=1)

    def test_mistral_with_a_window_and_linear_rope(self) -> None:
        rope = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 2.0}
        config = transformers.MistralConfig(**SMALL, sliding_window=5, rope_parameters=rope)
        model = random_model(config)
        model.save_pretrained(self.folder / "mistral")
        self.compare_random(model, self.folder / "mistral", rows=1)

    def test_windows_in_some_layers(self) -> None:
        types = ["full_attention", "sliding_attention"]
        config = transformers.MinistralConfig(
            **SMALL, head_dim=16, sliding_window=4, layer_types=types
        )
        qwen2 = transformers.Qwen2Config(
            **SMALL, use_sliding_window=True, sliding_window=4, max_window_layers=1
        )
        for each, changes in [(config, {"model_type": "mistral"}), (qwen2, {"layer_types": None})]:
            model, folder = random_model(each), self.folder / f"{each.model_type}_windows"
            model.save_pretrained(folder)
            (folder / "config.json").write_text(json.dumps(each.to_dict() | changes))
            self.compare_random(model, folder, rows=4)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    unittest.main()
