"""Prints the table of docs/quantisation.md: each target's error on layers of published models.

PyTorch gives each layer's input and its exact output, and `heddle` quantises and runs it. Of each
kind of data the last piece is measured, and the others calibrate. It needs torch, transformers and
pillow, and downloads the models.
"""

import argparse
import subprocess
import tempfile
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer, WhisperFeatureExtractor

TARGETS = ["int8", "int4", "fp8e4m3", "fp8e5m2"]
MODES = ["weights only", "dynamic", "static"]


@dataclass
class Layer:
    name: str
    body: str  # The nodes that make `y` from `x` and the weights.
    weights: dict[str, Tensor]
    inputs: list[Tensor]
    exact: Tensor  # For the last input.


def smollm_mlp(text: Path, block: int = 15, tokens: int = 128) -> Layer:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model: Any = AutoModel.from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    ids = tokenizer(" ".join(text.read_text().split()), return_tensors="pt").input_ids
    mlp = model.layers[block].mlp
    seen: list[Tensor] = []
    hook = mlp.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0][0]))
    for piece in ids.split(tokens, dim=1)[:4]:
        model(piece)
    hook.remove()
    body = """g = nn.linear(x, gate, activation=silu)
        u = nn.linear(x, up)
        h = math.mul(g, u)
        y = nn.linear(h, down)"""
    weights = {part: getattr(mlp, f"{part}_proj").weight.data for part in ("gate", "up", "down")}
    return Layer("SmolLM2 MLP", body, weights, seen, mlp.double()(seen[-1].double()))


def log_mel(path: Path, extractor: WhisperFeatureExtractor) -> Tensor:
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2 or file.getnchannels() != 1:
            raise SystemExit(f"{path} must be 16-bit mono")
        sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
        count = len(sound) * 16000 // file.getframerate()
    sound = np.fft.irfft(np.fft.rfft(sound), count) * count / len(sound)
    features = extractor(sound, sampling_rate=16000, return_tensors="pt").input_features
    # The silence that pads it to 30 seconds is left out.
    return torch.as_tensor(features[..., : count // 160])


def whisper_convolutions(speech: list[Path]) -> list[Layer]:
    name = "openai/whisper-tiny"
    tensors = load_file(hf_hub_download(name, "model.safetensors"))
    extractor = WhisperFeatureExtractor.from_pretrained(name)
    inputs = [log_mel(path, extractor) for path in speech]
    layers = []
    for stride in (1, 2):
        w, bias = (tensors[f"model.encoder.conv{stride}.{part}"] for part in ("weight", "bias"))
        exact = [
            functional.conv1d(x.double(), w.double(), bias.double(), stride, 1) for x in inputs
        ]
        body = f"y = nn.conv1d(x, w, bias, stride={stride}, pad=1)"
        weights = {"w": w, "bias": bias}
        layers.append(Layer(f"whisper-tiny conv{stride}", body, weights, inputs, exact[-1]))
        inputs = [functional.gelu(y).float() for y in exact]
    return layers


def resnet_convolution(photos: list[Path]) -> Layer:
    tensors = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    norm = [tensors[f"bn1.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
    inputs = []
    for path in photos:
        pixels = np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (224, 224))) / 255
        pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        x = torch.from_numpy(pixels).float().permute(2, 0, 1)[None]
        x = functional.conv2d(x, tensors["conv1.weight"], stride=2, padding=3)
        x = functional.batch_norm(x, norm[0], norm[1], norm[2], norm[3])
        inputs.append(functional.max_pool2d(x.relu(), 3, 2, 1))
    w = tensors["layer1.0.conv1.weight"]
    exact = functional.conv2d(inputs[-1].double(), w.double(), padding=1)
    return Layer("ResNet-18 layer1.0.conv1", "y = nn.conv2d(x, w, pad=1)", {"w": w}, inputs, exact)


def measure(layer: Layer, heddle: str, device: str, folder: Path) -> None:
    graph, data, ranges, out = (folder / n for n in ("g.hd", "in.safetensors", "r.json", "y.npy"))

    def call(command: str, x: Tensor, *options: str) -> None:
        tensors = {"x": x, **layer.weights}
        save_file({name: tensor.float().contiguous() for name, tensor in tensors.items()}, data)
        declared = ", ".join(
            f"{name}: {'' if name == 'x' else 'const '}f32{list(tensor.shape)}"
            for name, tensor in tensors.items()
        )
        graph.write_text(f"graph layer({declared}) -> (y) {{\n{layer.body}\n}}\n")
        inputs = [f"--in={name}={data}:{name}" for name in tensors]
        line = [heddle, command, str(graph), "--device", device, *inputs, *options]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)

    def error(*passes: str) -> float:
        call("run", layer.inputs[-1], *(f"--pass={name}" for name in passes), f"--out=y={out}")
        exact = layer.exact.numpy()
        return float(np.linalg.norm(np.load(out) - exact) / np.linalg.norm(exact))

    if (plain := error("default")) > 1e-5:
        raise SystemExit(f"{layer.name} is off by {plain:.1e} before it is quantised")
    for x in layer.inputs[:-1]:
        call("calibrate", x, "-o", str(ranges))
    options = ["weights_only", "mode=dynamic", f"mode=static,calibration={ranges}"]
    for mode, option in zip(MODES, options, strict=True):
        errors = [error(f"quantize:target={target},{option}", "default") for target in TARGETS]
        cells = [layer.name if mode == MODES[0] else "", mode, *(f"{e:.2%}" for e in errors)]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heddle", default="heddle")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--text", type=Path, required=True, help="of 512 tokens or more")
    parser.add_argument("--speech", type=Path, nargs="+", required=True, help="16-bit mono .wav")
    parser.add_argument("--photos", type=Path, nargs="+", required=True)
    arguments = parser.parse_args()
    if min(len(arguments.speech), len(arguments.photos)) < 2:
        parser.error("--speech and --photos each need two files or more")
    with torch.no_grad():
        layers = [
            smollm_mlp(arguments.text),
            *whisper_convolutions(arguments.speech),
            resnet_convolution(arguments.photos),
        ]
    print("| Layer | Mode |", " | ".join(f"`{target}`" for target in TARGETS), "|")
    print("| --- " * (2 + len(TARGETS)) + "|")
    for layer in layers:
        with tempfile.TemporaryDirectory() as folder:
            measure(layer, arguments.heddle, arguments.device, Path(folder))


if __name__ == "__main__":
    main()
