"""Fails if two of these C++ files define one type. The linker would keep only one's members."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

# clang-format starts what a namespace holds in the first column.
LINE = re.compile(
    r"^namespace ?(?P<opens>[\w:]*) \{$|^(?P<closes>\}  // namespace)"
    r"|^(?:class|struct|enum class) (?P<defines>[\w:]+)(?: final)?(?: : [^;\n]*)? \{",
    re.M,
)


def shared_types(source: str) -> Iterator[str]:
    namespaces: list[str] = []
    for line in LINE.finditer(source):
        if line["opens"] is not None:
            namespaces.append(line["opens"])
        elif line["closes"]:
            namespaces.pop()
        elif namespaces and "" not in namespaces:
            yield "::".join([*namespaces, line["defines"]])


def main() -> int:
    places = defaultdict(list)
    for name in sys.argv[1:]:
        for defined in shared_types(Path(name).read_text(encoding="utf-8")):
            places[defined].append(name)
    clashes = {defined: names for defined, names in places.items() if len(set(names)) > 1}
    for defined, names in clashes.items():
        print(f"{defined} is defined in {' and '.join(names)}", file=sys.stderr)
    return 1 if clashes else 0


if __name__ == "__main__":
    sys.exit(main())
