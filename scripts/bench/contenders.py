"""Those who run a problem. Each gives its result once, and then its time as often as asked."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rows import Heddle, Problem

NO_MATRICES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}
NO_F16 = {"GGML_VK_DISABLE_F16": "1"}
GGML_SETTINGS: list[dict[str, str]] = [{}, NO_MATRICES, NO_F16, NO_MATRICES | NO_F16]
COLD_DRIVER = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}
# One invocation an output, in groups of 64, and one weight a step.
PLAIN_SCHEDULE = "rows:threads=64,lanes=1,m=1,n=1,step=1,adjacent=1"


@dataclass(frozen=True)
class Setup:
    heddle: Heddle
    device_name: str
    ggml: Path | None
    folder: Path


class WrongResult(SystemExit):
    pass


def largest_error(setup: Setup, problem: Problem, who: str) -> float:
    """Of the result just saved. The limit is loose, as ggml rounds activations to int8."""
    path = setup.folder / "y.npy"
    error = float(np.abs(np.load(path) - problem.answer).max())
    path.unlink()
    if not error <= 0.05 * np.abs(problem.answer).max():
        raise WrongResult(f"{who} gave a wrong result for {problem.arguments[0]}: off by {error}")
    return error


class HeddleRun:
    def __init__(self, setup: Setup, problem: Problem, *more: str, cold: bool = False) -> None:
        self.heddle = setup.heddle
        self.arguments = [*problem.arguments, *more]
        if "--tuning" not in more:
            self.arguments += ["--tuning", "none"]
        with tempfile.TemporaryDirectory() as cache:
            env = {**os.environ, **COLD_DRIVER, "HEDDLE_CACHE_DIR": cache} if cold else None
            start = time.perf_counter()
            ran = self.heddle("run", *self.arguments, "--out", f"y={setup.folder}/y.npy", env=env)
            self.first_ms = 1000 * (time.perf_counter() - start)
        self.facts = {key: ran[key] for key in ("schedule", "peak_bytes") if key in ran}
        self.facts["error"] = largest_error(setup, problem, "heddle")

    def time(self, seconds: float) -> Any:  # noqa: ANN401
        return self.heddle("bench", *self.arguments, "--seconds", str(seconds))


class GgmlRun:
    def __init__(self, setup: Setup, problem: Problem, backend: str, env: dict[str, str]) -> None:
        job = problem.job | {"backend": backend, "device": setup.device_name}
        job |= {"build": str(setup.ggml), "folder": str(setup.folder)}
        # Unless a software driver is named, ggml passes over it.
        visible = {"GGML_VK_VISIBLE_DEVICES": "0"} if "llvmpipe" in setup.device_name else {}
        self.log = tempfile.TemporaryFile("w+")
        self.worker = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("ggml_worker.py"), json.dumps(job)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            text=True,
            env={**visible, **os.environ, **env},
        )
        first = self.reply()
        self.first_ms: float = first["first_ms"]
        error = largest_error(setup, problem, f"ggml's {backend} back end")
        self.facts = {"error": error, "settings": env, "version": first["version"]}

    def reply(self) -> Any:  # noqa: ANN401
        assert self.worker.stdout
        if line := self.worker.stdout.readline():
            return json.loads(line)
        self.log.seek(0)
        raise SystemExit(f"ggml failed:\n{self.log.read()}")

    def time(self, seconds: float) -> Any:  # noqa: ANN401
        print(seconds, file=self.worker.stdin, flush=True)
        return self.reply()

    def __del__(self) -> None:
        self.worker.communicate()
        self.log.close()


Contender = HeddleRun | GgmlRun


def fastest_ggml_vulkan(setup: Setup, problem: Problem) -> GgmlRun:
    """Of the settings that give the right result."""
    runs, wrong = [], []
    for env in GGML_SETTINGS:
        try:
            runs.append(GgmlRun(setup, problem, "vulkan", env))
        except WrongResult as fault:
            print(f"  with the settings {env}, {fault}", file=sys.stderr)
            wrong.append(env)
    if not runs:
        raise SystemExit("ggml's vulkan back end is wrong under every setting")
    for run in runs:
        run.facts["wrong_under"] = wrong
    rounds = [[run.time(0.1)["median_ms"] for run in runs] for _ in range(3)]
    return runs[int(np.median(rounds, axis=0).argmin())]
