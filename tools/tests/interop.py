"""Checks the heddle command against NumPy, gguf and safetensors, and on a published model.

Usage: interop.py PATH_TO_HEDDLE
"""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

HEDDLE = sys.argv.pop(1)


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


class Interop(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.x = np.random.default_rng(1).standard_normal((64, 256)).astype(np.float32)
        np.save(self.folder / "x.npy", self.x)

    def heddle_run(self, *arguments: str) -> dict[str, Any]:
        command = [str(Path(HEDDLE).resolve()), "run", *arguments, "--check", "--json"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        report: dict[str, Any] = json.loads(done.stdout)
        return report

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

    def test_a_published_weight(self) -> None:
        try:
            model = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
        except OSError as error:
            self.skipTest(f"the model could not be downloaded: {error}")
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
