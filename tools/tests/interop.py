"""Checks the heddle command against NumPy, gguf and safetensors, and on a published model.

Usage: interop.py PATH_TO_HEDDLE
"""

import json
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

HEDDLE = sys.argv.pop(1)
GGUF_FORMATS = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4".split()


def quantise_scheme(
    x: NDArray[np.float32], bits: int, full_range: bool, block: int
) -> tuple[NDArray[np.uint32], NDArray[np.float16]]:
    """The words and f16 scales of a block scheme, straight from its definition."""
    highest = 2 ** (bits - 1) - 1
    blocks = x.reshape(len(x), -1, block)
    steps = np.float32(highest + 0.5 * full_range)
    scales = (np.abs(blocks).max(axis=2) / steps).astype(np.float16)
    codes = np.rint(blocks / scales.astype(np.float32)[..., None])
    fields = np.clip(codes, -highest - full_range, highest).astype(np.int64) % 2**bits
    words = fields.reshape(len(x), -1, 32 // bits) << np.arange(0, 32, bits)
    return words.sum(axis=2).astype(np.uint32), scales


def pack_nibbles(codes: NDArray[Any], order: Sequence[int] = range(8)) -> NDArray[np.int32]:
    """Words of eight columns each. Nibble i holds column `order[i]`."""
    fields = codes.reshape(len(codes), -1, 8)[..., list(order)] << np.arange(0, 32, 4)
    words: NDArray[np.int32] = fields.sum(axis=2).astype(np.uint32).view(np.int32)
    return words


def metadata_bytes(reader: gguf.GGUFReader) -> list[bytes]:
    return [b"".join(part.tobytes() for part in field.parts) for field in reader.fields.values()]


class Interop(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.x = np.random.default_rng(1).standard_normal((64, 256)).astype(np.float32)
        np.save(self.folder / "x.npy", self.x)

    def heddle(self, *arguments: str) -> dict[str, Any]:
        command = [str(Path(HEDDLE).resolve()), *arguments, "--json"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        report: dict[str, Any] = json.loads(done.stdout)
        return report

    def heddle_run(self, *arguments: str) -> dict[str, Any]:
        return self.heddle("run", *arguments, "--check")

    def as_floats(self, file: str) -> dict[str, NDArray[Any]]:
        """Every tensor of a file as heddle reads it, with the weights decoded."""
        self.heddle("quantize", file, "floats.safetensors", "--format=f32")
        return dict(load_file(self.folder / "floats.safetensors"))

    def model(self) -> str:
        try:
            return str(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))
        except OSError as error:
            self.skipTest(f"the model could not be downloaded: {error}")

    def quantise(self, name: str) -> dict[str, NDArray[Any]]:
        self.heddle_run(
            "quant.quantize", "--in=x=x.npy", f"--set=format={name}", "--out=y=y.safetensors"
        )
        with safe_open(self.folder / "y.safetensors", "np") as file:
            self.assertEqual(file.metadata()["y.type"], f"{name}[64,256]")
            return {key: file.get_tensor(key) for key in file.keys()}

    def test_gguf_formats_have_their_owners_bytes_and_values(self) -> None:
        for name in ("q4_0", "q8_0"):
            kind = gguf.GGMLQuantizationType[name.upper()]
            blocks = gguf.quants.quantize(self.x, kind)
            np.testing.assert_array_equal(self.quantise(name)["y"], blocks)
            self.heddle_run("quant.dequantize", "--in=x=y.safetensors", "--out=y=y.npy")
            decoded = gguf.quants.dequantize(blocks, kind)
            np.testing.assert_array_equal(np.load(self.folder / "y.npy"), decoded)

    def test_schemes_match_numpy(self) -> None:
        for bits in (8, 4, 2):
            for letter in "fs":
                words, scales = quantise_scheme(self.x, bits, letter == "f", 32)
                saved = self.quantise(f"q{bits}{letter}/b32/f16")
                np.testing.assert_array_equal(saved["y"], words)
                np.testing.assert_array_equal(saved["y.scales"], scales)

    def test_arrays_as_numpy_saves_them(self) -> None:
        a = self.x[:5].astype(np.float64)
        save_file({"b": self.x.astype(np.float16)}, str(self.folder / "b.safetensors"))
        b = load_file(self.folder / "b.safetensors")["b"].astype(np.float64)
        for saved in (a, np.asfortranarray(a), a.astype(">f4")):
            np.save(self.folder / "a.npy", saved)
            self.heddle_run(
                "linalg.matmul",
                "--in=a=a.npy",
                "--in=b=b.safetensors",
                "--set=transpose_b=true",
                "--out=y=y.npy",
            )
            bound = 257 * 2.0**-23 * (np.abs(a) @ np.abs(b).T)
            np.testing.assert_array_less(np.abs(np.load(self.folder / "y.npy") - a @ b.T), bound)

    def test_every_npy_header_version(self) -> None:
        for version in (1, 2, 3):
            with (self.folder / "a.npy").open("wb") as file:
                saved = np.asfortranarray(self.x.reshape(4, 16, 256).astype(">f4"))
                np.lib.format.write_array(file, saved, (version, 0))
            np.testing.assert_array_equal(self.as_floats("a.npy")["a"], saved)

    def test_gguf_as_python_writes_it(self) -> None:
        writer = gguf.GGUFWriter(self.folder / "in.gguf", "llama")
        writer.add_custom_alignment(128)
        for kind in gguf.GGUFValueType:
            if kind.name not in ("ARRAY", "STRING"):
                writer.add_key_value(kind.name.lower(), 1, kind)
        writer.add_array("nested", [["größe", ""], [1.5], [[-7]]])
        expected = {}
        for name in GGUF_FORMATS:
            kind = gguf.GGMLQuantizationType[name.upper()]
            length, size = gguf.GGML_QUANT_SIZES[kind]
            # With no byte over 63, every scale is finite.
            blocks = np.random.default_rng(2).integers(0, 64, (3, 512 // length * size), np.uint8)
            writer.add_tensor(name, blocks, raw_dtype=kind)
            expected[name] = gguf.quants.dequantize(blocks, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

        listed = self.heddle("tensors", "in.gguf")
        self.assertEqual([t["type"] for t in listed["tensors"]], [f"{n}[3,512]" for n in expected])
        self.assertEqual(listed["metadata"]["nested"], [["größe", ""], [1.5], [[-7]]])
        self.heddle("quantize", "in.gguf", "out.gguf", "--format=f32")
        before, after = (gguf.GGUFReader(self.folder / name) for name in ("in.gguf", "out.gguf"))
        self.assertEqual(metadata_bytes(after), metadata_bytes(before))
        self.assertEqual([tensor.name for tensor in after.tensors], list(expected))
        for tensor in after.tensors:
            np.testing.assert_array_equal(tensor.data, expected[tensor.name], tensor.name)

    def test_shards_with_8_bit_floats(self) -> None:
        types = {"a": ml_dtypes.float8_e4m3fn, "b": ml_dtypes.float8_e5m2, "c": ml_dtypes.bfloat16}
        (self.folder / "model").mkdir()
        for name, kind in types.items():
            save_file({name: self.x.astype(kind)}, str(self.folder / f"model/{name}.safetensors"))
        index = {"weight_map": {name: f"{name}.safetensors" for name in types}}
        (self.folder / "model/model.safetensors.index.json").write_text(json.dumps(index))
        read = self.as_floats("model")
        for name, kind in types.items():
            np.testing.assert_array_equal(read[name], self.x.astype(kind).astype(np.float32))

    def test_8_bit_floats_with_block_scales(self) -> None:
        codes = np.tile(self.x, (3, 1))[:, :200].astype(ml_dtypes.float8_e4m3fn)
        scales = np.array([[0.3, 0.007], [11, 0.05]], np.float32)
        save_file(
            {"l.weight": codes, "l.weight_scale_inv": scales}, str(self.folder / "m.safetensors")
        )
        expected = codes.astype(np.float32) * np.kron(scales, np.ones((128, 128), "f4"))[:192, :200]
        read = self.as_floats("m.safetensors")
        self.assertEqual(list(read), ["l.weight"])
        np.testing.assert_array_equal(read["l.weight"], expected)
        self.heddle_run("nn.linear", "--in=x=f32[3,200]", "--in=w=m.safetensors:l.weight")

    def test_awq_and_gptq_layers(self) -> None:
        random = np.random.default_rng(3)
        codes, zeros = random.integers(0, 16, (128, 16)), random.integers(0, 16, (4, 16))
        scales = random.uniform(0.5, 1, (4, 16)).astype(np.float16)
        in_order = np.arange(128, dtype=np.int32) // 32
        shuffled = random.permutation(in_order)
        awq_order = (0, 2, 4, 6, 1, 3, 5, 7)
        arrays = {
            "awq.qweight": pack_nibbles(codes, awq_order),
            "awq.qzeros": pack_nibbles(zeros, awq_order),
            "awq.scales": scales,
            "gptq.qweight": pack_nibbles(codes.T).T.copy(),
            "gptq.qzeros": pack_nibbles(zeros) - np.int32(0x11111111),
            "gptq.scales": scales,
            "gptq.g_idx": shuffled,
        }
        save_file(arrays, str(self.folder / "m.safetensors"))
        read = self.as_floats("m.safetensors")
        for name, groups in (("awq", in_order), ("gptq", shuffled)):
            np.testing.assert_array_equal(
                read[f"{name}.weight"], ((codes - zeros[groups]) * scales[groups]).T
            )

    def test_a_published_model_becomes_gguf(self) -> None:
        model = self.model()
        report = self.heddle("quantize", model, "m.gguf", "--format=q4_k", "--fallback=q4_0")
        reader = gguf.GGUFReader(self.folder / "m.gguf")
        self.assertEqual(reader.fields["format"].contents(), "pt")
        with safe_open(model, "np") as file:
            self.assertEqual([tensor.name for tensor in reader.tensors], file.offset_keys())
            for tensor, row in zip(reader.tensors, report["tensors"], strict=True):
                x = file.get_tensor(tensor.name).astype(np.float32)
                name = "bf16" if x.ndim == 1 else "q4_0" if x.shape[1] % 256 else "q4_k"
                self.assertEqual((tensor.tensor_type.name.lower(), row["format"]), (name, name))
                self.assertEqual(row["fallback"], name == "q4_0")
                if name != "q4_k":
                    blocks = gguf.quants.quantize(x, tensor.tensor_type)
                    self.assertTrue(np.array_equal(tensor.data, blocks), tensor.name)
                errors = gguf.quants.dequantize(tensor.data, tensor.tensor_type) - x.astype("f8")
                error = np.linalg.norm(errors) / np.linalg.norm(x.astype("f8"))
                self.assertAlmostEqual(row["error"], error)
                self.assertLess(error, 0.125)

    def test_a_published_model_becomes_safetensors(self) -> None:
        model = self.model()
        self.heddle("quantize", model, "m.safetensors", "--format=q4s/b32/f16")
        with safe_open(model, "np") as file, safe_open(self.folder / "m.safetensors", "np") as out:
            self.assertEqual(out.metadata()["format"], "pt")
            names = [name for name in out.offset_keys() if not name.endswith(".scales")]
            self.assertEqual(names, file.offset_keys())
            for name in names:
                x = file.get_tensor(name)
                if x.ndim == 1:
                    self.assertEqual(out.get_tensor(name).tobytes(), x.tobytes())
                    continue
                words, scales = quantise_scheme(x.astype(np.float32), 4, False, 32)
                self.assertTrue(np.array_equal(out.get_tensor(name), words), name)
                self.assertTrue(np.array_equal(out.get_tensor(f"{name}.scales"), scales), name)

    def test_a_published_weight(self) -> None:
        model = self.model()
        for rows in (1, 128):
            for name in ("q4_0", "q8s/row"):
                report = self.heddle_run(
                    "nn.linear",
                    f"--in=x=f32[{rows},576]",
                    f"--in=w={model}:model.layers.0.mlp.up_proj.weight",
                    f"--as=w={name}",
                )
                self.assertEqual(report["outputs"], {"y": f"f32[{rows},1536]"})
                self.assertEqual(report["dispatches"], 1)


if __name__ == "__main__":
    unittest.main(verbosity=2)
