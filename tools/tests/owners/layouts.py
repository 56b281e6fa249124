"""Checks that each format and checkpoint layout decodes as its owner's package does, bit for bit.

Usage: layouts.py PATH_TO_HEDDLE
"""

import json
import unittest
from typing import Any

import bitsandbytes.functional as bnb
import gguf
import mlx.core as mx
import numpy as np
import torch
from command import CommandTest
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationScheme,
    preset_name_to_scheme,
)
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from safetensors.torch import load_file, save_file

GGUF_FORMATS = "iq1_s iq1_m iq2_xxs iq2_xs iq2_s iq3_xxs iq3_s tq1_0 tq2_0 nvfp4".split()


class Layouts(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        torch.manual_seed(2)
        self.w = torch.randn(24, 512) * torch.rand(24, 1)

    def check(self, tensor: str, expected: torch.Tensor, element: str) -> None:
        """On the host, in a kernel and after tiling. An owner's 16-bit result is ours, rounded."""
        self.assertIn(f'"{element}[', json.dumps(self.heddle("tensors", tensor.split(":")[0])))
        run = ["run", "quant.dequantize", f"--in=x={tensor}", "--out=y=y.safetensors", "--check"]
        ways = [["--device=reference"], ["--device=vulkan"]]
        ways += [[f"--as=x={element}/tiled"]] * (not element.startswith("nf4"))
        for way in ways:
            self.heddle(*run, *way)
            got = load_file(self.folder / "y.safetensors")["y"].to(expected.dtype)
            self.assertEqual(got.shape, expected.shape)
            self.assertEqual(
                int((got.view(torch.uint8) != expected.view(torch.uint8)).sum()), 0, way
            )

    def check_layer(self, arrays: dict[str, Any], expected: torch.Tensor, element: str) -> None:
        save_file(
            {f"up.{name}": array.contiguous() for name, array in arrays.items()},
            self.folder / "model.safetensors",
        )
        self.check("model.safetensors:up.weight", expected, element)

    def write_gguf(self, name: str, tensors: dict[str, tuple[Any, Any]], **splitting: int) -> None:
        writer = gguf.GGUFWriter(self.folder / name, "llama", **splitting)
        for key, (data, kind) in tensors.items():
            writer.add_tensor(key, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def test_random_ggml_blocks(self) -> None:
        for name in GGUF_FORMATS:
            with self.subTest(name), np.errstate(all="ignore"):
                kind = gguf.GGMLQuantizationType[name.upper()]
                length, size = gguf.GGML_QUANT_SIZES[kind]
                blocks = np.random.default_rng(3).integers(0, 256, (4000, size), np.uint8)
                blocks = blocks[np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)]
                rows = blocks[:2048].reshape(-1, 512 // length * size)
                self.write_gguf("w.gguf", {"w": (rows, kind)})
                self.check("w.gguf:w", torch.from_numpy(gguf.dequantize(rows, kind)), name)

    def test_ggml_reads_what_heddle_quantises(self) -> None:
        save_file({"w.weight": self.w}, self.folder / "w.safetensors")
        for name in GGUF_FORMATS:
            with self.subTest(name):
                self.heddle("quantize", "w.safetensors", f"{name}.gguf", "--format", name)
                written = gguf.GGUFReader(self.folder / f"{name}.gguf").tensors[0]
                values = torch.from_numpy(gguf.dequantize(written.data, written.tensor_type))
                self.check(f"{name}.gguf:w.weight", values, name)
                if name.startswith("tq"):
                    np.testing.assert_array_equal(
                        written.data, gguf.quantize(self.w.numpy(), written.tensor_type)
                    )

    def test_split_gguf(self) -> None:
        self.write_gguf(
            "m.gguf", {f"t{i}": (self.w.numpy() + i, None) for i in range(5)}, split_max_tensors=2
        )
        self.heddle("run", "math.neg", "--in=x=m-00001-of-00003.gguf:t4", "--out=y=y.npy")
        np.testing.assert_array_equal(np.load(self.folder / "y.npy"), -(self.w.numpy() + 4))

    def test_compressed_tensors_integers(self) -> None:
        compressor = BaseCompressor.get_value_from_registry("pack-quantized")
        for bits, group, symmetric in (
            (4, 128, True),
            (4, 32, False),
            (8, 512, True),
            (8, 64, False),
            (2, 64, True),
        ):
            with self.subTest(bits=bits, group=group, symmetric=symmetric):
                level = (
                    {"strategy": "channel"}
                    if group == 512
                    else {"strategy": "group", "group_size": group}
                )
                scheme = QuantizationScheme(
                    targets=[],
                    weights=QuantizationArgs(num_bits=bits, symmetric=symmetric, **level),
                )
                scale = self.w.reshape(24, -1, group).abs().amax(2) / 2 ** (bits - 1)
                zeros = torch.randint(-2, 2, scale.shape, dtype=torch.int8) * (not symmetric)
                arrays = compressor.compress(
                    {"weight": self.w, "weight_scale": scale, "weight_zero_point": zeros}, scheme
                )
                element = (
                    f"q{bits}{'f' if symmetric else 'a'}/{'row' if group == 512 else f'b{group}'}"
                )
                self.check_layer(arrays, compressor.decompress(arrays, scheme)["weight"], element)

    def test_compressed_tensors_floats(self) -> None:
        for name, group, element in (
            ("nvfp4", 16, "nvfp4_scaled"),
            ("mxfp4", 32, "e2m1/b32/ue8m0/packed:0"),
        ):
            with self.subTest(name):
                compressor = BaseCompressor.get_value_from_registry(f"{name}-pack-quantized")
                scheme = preset_name_to_scheme(f"{name.upper()}A16", [])
                scale = self.w.reshape(24, -1, group).abs().amax(2) / 6
                layer = {"weight": self.w, "weight_scale": scale.log2().ceil().exp2()}
                if name == "nvfp4":
                    second = (448 / scale.max())[None]
                    layer |= {
                        "weight_scale": (scale * second).to(torch.float8_e4m3fn).float(),
                        "weight_global_scale": second,
                    }
                arrays = compressor.compress(layer, scheme)
                self.check_layer(arrays, compressor.decompress(arrays, scheme)["weight"], element)

    def test_modelopt(self) -> None:
        codes, scale, second = NVFP4QTensor.quantize(self.w, 16)
        expected = codes.dequantize(
            torch.float32, scale=scale, double_scale=second, block_sizes={-1: 16}
        )
        arrays = {
            "weight": codes._quantized_data,
            "weight_scale": scale,
            "weight_scale_2": second,
            "input_scale": torch.ones(()),
        }
        # It reads the code of -0 as 0, and compressed-tensors, like heddle, as -0.
        is_negative = torch.stack([arrays["weight"] & 8, arrays["weight"] & 128], 2).flatten(1) != 0
        expected[is_negative & (expected == 0)] = -0.0
        self.check_layer(arrays, expected, "nvfp4_scaled")

    def test_mlx(self) -> None:
        affine = [
            ("affine", bits, group, f"mlx{bits}/b{group}/f32")
            for bits, group in ((2, 32), (3, 64), (4, 64), (5, 128), (6, 32), (8, 64))
        ]
        floats = [
            ("mxfp4", 4, 32, "e2m1/b32/ue8m0"),
            ("nvfp4", 4, 16, "e2m1/b16/ue4m3"),
            ("mxfp8", 8, 32, "e4m3/b32/ue8m0"),
        ]
        for mode, bits, group, element in affine + floats:
            with self.subTest(element):
                settings: dict[str, Any] = {"group_size": group, "bits": bits, "mode": mode}
                # Scales are mostly of 16 bits, whose products with codes are exact.
                parts = mx.quantize(mx.array(self.w.numpy()).astype(mx.bfloat16), **settings)
                wide = [
                    part.astype(mx.float32) if part.dtype == mx.bfloat16 else part for part in parts
                ]
                expected = torch.tensor(
                    np.array(mx.dequantize(*wide, **settings, dtype=mx.float32))
                )
                config = {"quantization": {"group_size": 32, "bits": 2, "up": settings}}
                (self.folder / "config.json").write_text(json.dumps(config))
                mx.save_safetensors(
                    str(self.folder / "model.safetensors"),
                    dict(zip(["up.weight", "up.scales", "up.biases"], parts, strict=False)),
                )
                self.check("model.safetensors:up.weight", expected, element.replace("f32", "bf16"))

    def test_bitsandbytes(self) -> None:
        for columns, nested, element in (
            (512, False, "nf4/b64"),
            (512, True, "nf4/b64"),
            (480, True, "nf4/b32"),
        ):
            with self.subTest(columns=columns, nested=nested):
                codes, state = bnb.quantize_4bit(
                    self.w[:, :columns].contiguous(),
                    blocksize=64,
                    compress_statistics=nested,
                    quant_type="nf4",
                )
                arrays = {
                    f"weight.{name}": array for name, array in state.as_dict(packed=True).items()
                }
                self.check_layer(
                    arrays | {"weight": codes}, bnb.dequantize_4bit(codes, state), element
                )


if __name__ == "__main__":
    unittest.main()
