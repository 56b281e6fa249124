"""Runs a tool of llama.cpp on heddle's devices, or compares those with llama.cpp's own.

Usage: run.py FOLDER_OF_TOOLS (TOOL | compare) [ARGUMENT...]
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


def devices_of(bench: Path) -> tuple[list[str], list[str]]:
    """heddle's, and the other GPUs."""
    listed = subprocess.run([bench, "--list-devices"], capture_output=True, text=True)
    names = re.findall(r"^  (\w+\d+): ", listed.stdout, re.MULTILINE)
    own = [name for name in names if name.startswith("Heddle")]
    if not own:
        sys.exit(f"{listed.stderr}llama.cpp lists no device of heddle's")
    return own, [name for name in names if name not in own]


def compare(bench: Path, arguments: list[str]) -> None:
    own, others = devices_of(bench)
    # The first device of each back end, or else the CPU.
    devices = [own[0], *([name for name in others if re.search(r"\D0$", name)] or ["none"])]
    command = [str(bench), "-dev", ",".join(devices), "-o", "json", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(done.returncode)
    results = json.loads(done.stdout)
    columns = [[each for each in results if each["devices"] == device] for device in devices]
    names = ["CPU" if device == "none" else device for device in devices]
    titles = ["Model", "Test", *(f"{name}, tokens/s" for name in names)]
    titles += [f"heddle / {name}" for name in names[1:]]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    for row in zip(*columns, strict=True):
        sizes = {"pp": row[0]["n_prompt"], "tg": row[0]["n_gen"], "d": row[0]["n_depth"]}
        test = " ".join(f"{kind}{size}" for kind, size in sizes.items() if size)
        cells = [row[0]["model_type"], test + (", flash" if row[0]["flash_attn"] == 1 else "")]
        cells += [f"{each['avg_ts']:.1f} ± {each['stddev_ts']:.1f}" for each in row]
        cells += [f"{row[0]['avg_ts'] / each['avg_ts']:.2f}" for each in row[1:]]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    folder, name, *arguments = sys.argv[1:]
    bench = Path(folder, "llama-bench")
    tool = Path(folder, name if name.startswith(("llama-", "test-")) else f"llama-{name}")
    for needed in [bench] if name == "compare" else [bench, tool]:
        if not needed.exists():
            sys.exit(f"there is no {needed}")
    if name == "compare":
        compare(bench, arguments)
        return
    # Most tools load a back end only if a device is named.
    if not {"-dev", "--device"} & set(arguments):
        own, _ = devices_of(bench)
        os.environ.setdefault("LLAMA_ARG_DEVICE", ",".join(own))
        if tool == bench:
            arguments += ["-dev", "/".join(own)]
    os.execv(tool, [str(tool), *arguments])


if __name__ == "__main__":
    main()
