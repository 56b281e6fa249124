"""The suite's results as Markdown tables and as a chart."""

from collections.abc import Callable
from html import escape
from statistics import geometric_mean, median
from typing import Any

Json = dict[str, Any]
PEERS = {"ggml_vulkan": "ggml Vulkan", "plain": "a plain shader"}


def ratios(times: Json, slower: str, faster: str) -> list[float]:
    """One for each round. Only times of the same round are compared."""
    pairs = zip(times[slower]["rounds_ms"], times[faster]["rounds_ms"], strict=True)
    return [a / b for a, b in pairs]


def peer_of(results: Json) -> str:
    return "ggml_vulkan" if "ggml_vulkan" in results["rows"][0]["times"] else "plain"


def table(rows: list[Json], columns: dict[str, Callable[[Json], str]]) -> str:
    """A cell is empty where its row lacks the figure, and a column of those is left out."""

    def cell(text: Callable[[Json], str], row: Json) -> str:
        try:
            return text(row)
        except KeyError:
            return ""

    cells = {title: [cell(text, row) for row in rows] for title, text in columns.items()}
    cells = {title: column for title, column in cells.items() if any(column)}
    lines = [["Row", *cells], ["---"] + ["---:"] * len(cells)]
    lines += [[row["name"], *(c[i] for c in cells.values())] for i, row in enumerate(rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def speed_table(rows: list[Json], peer: str) -> str:
    def figure(who: str, key: str, form: str) -> Callable[[Json], str]:
        return lambda row: format(row["times"][who][key], form).replace("e-0", "e-")

    def lead(row: Json) -> str:
        each = ratios(row["times"], peer, "heddle")
        return f"{median(each):.1f}× ({min(each):.1f}–{max(each):.1f})"

    return table(
        rows,
        {
            "heddle, ms": figure("heddle", "ms", ".3g"),
            PEERS[peer]: figure(peer, "ms", ".3g"),
            "Speed-up": lead,
            "ggml CPU": figure("ggml_cpu", "ms", ".3g"),
            "Tuning gains": lambda row: f"{median(ratios(row['times'], 'heddle', 'tuned')):.2f}×",
            "heddle's error": figure("heddle", "error", ".0e"),
            f"{PEERS[peer]}'s": figure(peer, "error", ".0e"),
            "ggml CPU's": figure("ggml_cpu", "error", ".0e"),
        },
    )


def latency_table(rows: list[Json]) -> str:
    def ms(key: str) -> Callable[[Json], str]:
        return lambda row: f"{row['first'][key + '_ms']:.0f}"

    titles = ["heddle cold", "ggml cold", "heddle warm", "ggml warm", "generate", "shaderc"]
    return table(rows, {f"{title}, ms": ms(title.replace(" ", "_")) for title in titles})


def scaling_table(rows: list[Json]) -> str:
    def scratch(row: Json) -> str:
        return " → ".join(str(row["times"][size]["peak_bytes"]) for size in ("small", "large"))

    def growth(row: Json) -> str:
        return f"{median(ratios(row['times'], 'large', 'small')):.1f}×"

    return table(rows, {"Time at ten times the size": growth, "Scratch, bytes": scratch})


def kernel_rows(results: Json) -> list[Json]:
    """The listed rows of one op each."""
    return [r for r in results["rows"] if not r["nearby"] and "schedule" in r["times"]["heddle"]]


def means(results: Json) -> str:
    times = [row["times"] for row in kernel_rows(results) if "ggml_cpu" in row["times"]]
    if not times:
        return ""
    lead = geometric_mean(median(ratios(each, "ggml_vulkan", "heddle")) for each in times)
    lag = geometric_mean(median(ratios(each, "heddle", "ggml_cpu")) for each in times)
    text = f"Geometric means: {lead:.1f}× ggml Vulkan's speed; {lag:.2f}× ggml CPU's time"
    if first := [row["first"] for row in results["rows"] if "first" in row]:
        sooner = geometric_mean(each["ggml_cold_ms"] / each["heddle_cold_ms"] for each in first)
        text += f"; a cold first result {sooner:.1f}× as soon"
    return text + ".\n"


def tables(results: Json) -> str:
    rows = results["rows"]
    parts = [
        results["device"] + "\n",
        speed_table([row for row in rows if not row["nearby"]], peer_of(results)),
        speed_table([row for row in rows if row["nearby"]], peer_of(results)),
        latency_table([row for row in rows if "first" in row]),
        scaling_table(results["scaling"]),
        means(results),
    ]
    return "\n".join(part for part in parts if part)


def chart(results: Json) -> str:
    """A bar for each row's speed-up, beside the peer's 1×."""
    peer = peer_of(results)
    leads = {
        row["name"]: median(ratios(row["times"], peer, "heddle"))
        for row in kernel_rows(results)
        if peer in row["times"]
    }
    left, top, pitch = 230, 64, 20
    unit = 400 / max([1.0, *leads.values()])
    bottom = top + pitch * len(leads)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 {bottom + 28}" width="700"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="16" y="24" font-size="15">heddle\'s speed over that of {PEERS[peer]}</text>',
        f'<text x="16" y="44" fill="#555">{escape(results["device"])}</text>',
    ]
    for i, (name, lead) in enumerate(leads.items()):
        y, width = top + pitch * i, round(unit * lead)
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="15" fill="#3b78b5"/>',
            f'<text x="{left + width + 6}" y="{y + 12}">{lead:.1f}×</text>',
        ]
    x = left + round(unit)
    parts += [
        f'<path d="M{x} {top - 4}V{bottom + 2}" stroke="black"/>',
        f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{PEERS[peer]}</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
