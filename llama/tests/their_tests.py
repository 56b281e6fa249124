"""Runs llama.cpp's own tests on the back end, which GGML_BACKEND_PATH and HEDDLE_DEVICE name.

Usage: their_tests.py FOLDER_OF_TOOLS ops COUNT [SEED]
       their_tests.py FOLDER_OF_TOOLS architectures NAME...
"""

import csv
import itertools
import random
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path


def run(*command: Path | str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr[-4000:]}FAILED: {command[0]}")
    return done.stdout


def ops(folder: Path, count: int, seed: int = 0) -> None:
    """The ops take turns, as a few have most of the cases."""
    command = [str(folder / "test-backend-ops"), "-b", "Heddle0"]
    by_op = defaultdict(set)
    for row in csv.DictReader(run(*command, "support", "--output", "csv").splitlines()):
        if row["supported"] == "1":
            by_op[row["op_name"]].add(f"{row['op_name']}({row['op_params']})")
    rng = random.Random(seed)
    shuffled = [rng.sample(sorted(cases), len(cases)) for cases in by_op.values()]
    rng.shuffle(shuffled)
    cases = [case for turn in itertools.zip_longest(*shuffled) for case in turn if case][:count]
    passed = 0
    # An argument has a limit to its length.
    for first in range(0, len(cases), 200):
        output = run(*command, "-o", ",".join(cases[first : first + 200]))
        passed += sum(map(int, re.findall(r"(\d+)/\d+ tests passed", output)))
    print(f"{passed} cases passed")
    # The CPU, which is the reference, lacks a few.
    if passed <= 0.9 * len(cases):
        sys.exit(f"FAILED: {len(cases)} were chosen")


def architectures(folder: Path, names: list[str]) -> None:
    for name in names:
        output = run(folder / "test-llama-archs", "--arch", name, "--seed", "1")
        if not re.search(r"(llvmpipe|Simulated).*OK", output):
            sys.exit(f"{output}FAILED: {name} did not run on heddle")
        print(f"{name} passed")


if __name__ == "__main__":
    tools, kind, *rest = sys.argv[1:]
    if kind == "ops":
        ops(Path(tools), *map(int, rest))
    else:
        architectures(Path(tools), rest)
