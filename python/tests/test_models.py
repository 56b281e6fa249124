"""Published models through torch.compile with fallback off, against eager PyTorch."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from torch._dynamo.utils import counters

import heddle

Inputs = Callable[[int], dict[str, Any]]


def tokens(length: int) -> dict[str, Any]:
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, -2:] = 0
    return {"input_ids": torch.randint(1000, (2, length)), "attention_mask": mask}


def image(_: int) -> dict[str, Any]:
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def published(kind: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def resnet() -> Any:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True)


MODELS: dict[str, tuple[Callable[[], Any], Inputs]] = {
    "SmolLM2": (published("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"), tokens),
    "MiniLM": (published("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"), tokens),
    "GPT-2": (published("AutoModelForCausalLM", "openai-community/gpt2"), tokens),
    "ViT": (published("AutoModelForImageClassification", "google/vit-base-patch16-224"), image),
    "ResNet-18": (resnet, lambda _: {"x": torch.randn(1, 3, 224, 224)}),
    "Whisper": (
        lambda: published("WhisperModel", "openai/whisper-tiny")().encoder,
        lambda _: {"input_features": torch.randn(1, 80, 3000) / 2},
    ),
}


def first_of(output: Any) -> Any:
    return output if isinstance(output, torch.Tensor) else output[0]


def compare(model: Any, inputs: Inputs) -> None:
    torch._dynamo.reset()
    torch.manual_seed(0)
    heddle.set_device(None)
    is_text = inputs is tokens
    fast = torch.compile(
        model.eval(), backend="heddle", dynamic=is_text, options={"fallback": False}
    )
    graphs = set()
    for length in (7, 12) if is_text else (0,):
        given = inputs(length)
        with torch.no_grad():
            expected, actual = first_of(model(**given)), first_of(fast(**given))
        print(f"{type(model).__name__}: differs by {(actual - expected).abs().max():.1e}")
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)
        graphs.add(counters["stats"]["unique_graphs"])
    assert len(graphs) == 1


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_published(name: str) -> None:
    make, inputs = MODELS[name]
    compare(make(), inputs)


def small(family: str) -> Any:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    sizes["num_key_value_heads"] = 2
    config = transformers.AutoConfig.for_model(
        family, num_hidden_layers=1, vocab_size=1000, **sizes
    )
    return transformers.AutoModel.from_config(config)


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_a_small_one(family: str) -> None:
    compare(small(family), tokens)


@pytest.mark.parametrize("name", ["bert", pytest.param("MiniLM", marks=pytest.mark.full)])
def test_saved_for_cpp(name: str, tmp_path: Path) -> None:
    model = (MODELS[name][0]() if name in MODELS else small(name)).eval()
    sizes = dict.fromkeys(["input_ids", "attention_mask"], ["batch", "tokens<=512"])
    heddle.torch.save(model, tokens(7), tmp_path / "model.hd", sizes)
    given = {name: tensor[1:] for name, tensor in tokens(11).items()}
    heddle.save(tmp_path / "in.safetensors", given)
    files = ["model.hd", "model.hd.safetensors", "in.safetensors", "out.safetensors"]
    command = [f"{os.environ['HEDDLE_BUILD']}/bin/saved_model", *files]
    subprocess.run(command, cwd=tmp_path, check=True)
    actual = heddle.load(tmp_path / "out.safetensors")
    with torch.no_grad():
        for output, expected in model(**given).items():
            torch.testing.assert_close(
                torch.from_dlpack(actual[output]), expected, rtol=0, atol=1e-4
            )
    given["input_ids"][0, 3] = model.config.vocab_size
    heddle.save(tmp_path / "in.safetensors", given)
    failed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert failed.returncode == 1 and failed.stderr.startswith("fault")
