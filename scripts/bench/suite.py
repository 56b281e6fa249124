"""Times heddle beside ggml, or beside a plain shader. docs/benchmarks.md has the method."""

import argparse
import fnmatch
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import report
from contenders import (
    COLD_DRIVER,
    PLAIN_SCHEDULE,
    Contender,
    GgmlRun,
    HeddleRun,
    Setup,
    fastest_ggml_vulkan,
)
from rows import FIRST_ROWS, NEARBY_ROWS, ROWS, SCALED, Heddle, Linear, Problem, Row

Json = dict[str, Any]


def race(contenders: dict[str, Contender], options: argparse.Namespace) -> Json:
    """They take turns, so that a change in the machine's speed falls on all."""
    rounds = [
        {name: contender.time(options.seconds) for name, contender in contenders.items()}
        for _ in range(options.rounds)
    ]
    return {
        name: contender.facts
        | {
            "ms": statistics.median(each[name]["median_ms"] for each in rounds),
            "rounds_ms": [each[name]["median_ms"] for each in rounds],
            "cpu_over_wall": statistics.median(each[name]["cpu_over_wall"] for each in rounds),
        }
        for name, contender in contenders.items()
    }


def generation(setup: Setup, problem: Problem) -> Json:
    """shaderc's time leaves out its start-up, which is taken to be all of a tiny kernel's time."""

    def least(key: str, *subject: str) -> float:
        emit = ["emit", *subject, "--to", "spirv", "--for", setup.heddle.device]
        runs = [setup.heddle(*emit, "-o", f"{setup.folder}/")[key] for _ in range(5)]
        return float(min(runs))

    start_up = least("compile_ms", "math.relu", "--in", "x=f32[1]")
    times = {"generate_ms": least("generate_ms", *problem.arguments)}
    # A small kernel's time can be lost in the start-up's noise.
    if (shaderc := least("compile_ms", *problem.arguments) - start_up) > 0:
        times["shaderc_ms"] = shaderc
    return times


def first_results(setup: Setup, problem: Problem, ggml: Json | None) -> Json:
    times = {
        "heddle_cold_ms": HeddleRun(setup, problem, cold=True).first_ms,
        "heddle_warm_ms": HeddleRun(setup, problem).first_ms,
    }
    if ggml:
        for name, env in (("cold", ggml["settings"] | COLD_DRIVER), ("warm", ggml["settings"])):
            times[f"ggml_{name}_ms"] = GgmlRun(setup, problem, "vulkan", env).first_ms
    return times | generation(setup, problem)


def measure(setup: Setup, row: Row, options: argparse.Namespace) -> Json:
    problem = row.prepare(setup.folder, setup.heddle)
    contenders: dict[str, Contender] = {"heddle": HeddleRun(setup, problem)}
    if options.tune > 0 and "schedule" in contenders["heddle"].facts:
        tuning = ["--tuning", str(setup.folder / "tuning.json")]
        setup.heddle("tune", *problem.arguments, *tuning, "--seconds", str(options.tune))
        contenders["tuned"] = HeddleRun(setup, problem, *tuning)
    if setup.ggml:
        contenders["ggml_vulkan"] = fastest_ggml_vulkan(setup, problem)
        contenders["ggml_cpu"] = GgmlRun(setup, problem, "cpu", {})
    elif isinstance(row, Linear):
        contenders["plain"] = HeddleRun(setup, problem, "--schedule", PLAIN_SCHEDULE)
    result: Json = {"name": row.name, "nearby": row in NEARBY_ROWS}
    result["times"] = race(contenders, options)
    if row in FIRST_ROWS:
        result["first"] = first_results(setup, problem, result["times"].get("ggml_vulkan"))
    return result


def scale(setup: Setup, rows: tuple[Row, Row], options: argparse.Namespace) -> Json:
    contenders: dict[str, Contender] = {}
    for size, row in zip(("small", "large"), rows, strict=True):
        own = Setup(setup.heddle, setup.device_name, None, setup.folder / size)
        own.folder.mkdir(exist_ok=True)
        contenders[size] = HeddleRun(own, row.prepare(own.folder, own.heddle))
    return {"name": rows[0].name, "times": race(contenders, options)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("--ggml", type=Path, metavar="FOLDER", help="a shared build of ggml, with Vulkan")
    add("--device", default="vulkan", help="a Vulkan device, as heddle names it")
    add("--rows", default="*", metavar="GLOB", help="such as 'q4_0 *'")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=0.3, help="of each contender in each round")
    add("--tune", type=float, default=0, metavar="SECONDS", help="also time each row tuned so long")
    add("--out", type=Path, default=Path("build"), metavar="FOLDER", help="for bench.json and .svg")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.ggml and not any(options.ggml.rglob("libggml-vulkan.so")):
        parser.error(f"{options.ggml} has no libggml-vulkan.so: it must be a shared build")
    return options


def main() -> None:
    options = parse_options()
    heddle = Heddle("heddle", options.device)
    chosen = [row for row in ROWS + NEARBY_ROWS if fnmatch.fnmatch(row.name, options.rows)]
    if not chosen:
        names = "\n".join(row.name for row in ROWS + NEARBY_ROWS)
        raise SystemExit(f"No row matches '{options.rows}'. They are:\n{names}")
    options.out.mkdir(parents=True, exist_ok=True)
    device = heddle("run", "math.relu")["device_name"]
    results: Json = {"version": 1, "device": device, "rows": [], "scaling": []}
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(heddle, device, options.ggml, Path(folder))
        for row in chosen:
            print(row.name, file=sys.stderr)
            results["rows"].append(measure(setup, row, options))
            results["scaling"] += [scale(setup, pair, options) for pair in SCALED if pair[0] == row]
            # After each row, so that a run that is cut short keeps what it has.
            (options.out / "bench.json").write_text(json.dumps(results, indent=2) + "\n")
    (options.out / "bench.svg").write_text(report.chart(results))
    print(report.tables(results))


if __name__ == "__main__":
    main()
