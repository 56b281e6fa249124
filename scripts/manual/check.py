"""Checks that the manual's links lead somewhere, and that its C and C++ is code that is built.

check.py FILE... takes the pages and the sources. Each paragraph of a listing must stand in a
source, spacing and comments apart, unless `<!-- not built: WHY -->` is on the line before it.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FENCE = re.compile(r"^(<!-- not built: .+? -->\n)?```(\w*)\n(.*?)^```", re.M | re.S)


def bare(code: str) -> str:
    return re.sub(r"\s+", "", re.sub(r"//.*", "", code))


def unbuilt_code(page: str, sources: str) -> Iterator[str]:
    for excuse, language, listing in FENCE.findall(page):
        if language in ("c", "cpp") and not excuse:
            for paragraph in listing.split("\n\n"):
                if bare(paragraph) not in sources:
                    yield f"no source holds this:\n{paragraph}"


def anchors(page: str) -> set[str]:
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(path: Path, page: str) -> Iterator[str]:
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists():
            yield f"{link} does not exist"
        elif anchor and anchor not in anchors(target.read_text(encoding="utf-8")):
            yield f"{link} names no heading"


def main() -> int:
    texts = {Path(name): Path(name).read_text(encoding="utf-8") for name in sys.argv[1:]}
    sources = "\n".join(bare(text) for path, text in texts.items() if path.suffix != ".md")
    faults = [
        f"{path}: {fault}"
        for path, page in texts.items()
        if path.suffix == ".md"
        for fault in (*broken_links(path, page), *unbuilt_code(page, sources))
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
