"""Writes the points of the IQ formats' grids: python scripts/golden/grids.py (needs gguf)."""

import textwrap
from pathlib import Path

import numpy as np
from gguf import quants

OUTPUT = Path(__file__).parents[2] / "tensor/src/formats/grid_points.inc"


def table(name: str) -> str:
    """Each coordinate becomes its rank among the grid's levels."""
    kind = getattr(quants, name)
    kind.init_grid()
    levels, digits = np.unique(kind.grid, return_inverse=True)
    digits = digits.reshape(kind.grid_shape)
    bits = (len(levels) - 1).bit_length()
    points = (digits << bits * np.arange(digits.shape[1])).sum(axis=1)
    lines = textwrap.wrap(" ".join(f"0x{point:04x}," for point in points), 96)
    constant = "k" + name.title().replace("_", "") + "Points"
    body = "".join(f"    {line}\n" for line in lines)
    return f"constexpr std::array<uint16_t, {len(points)}> {constant} = {{\n{body}}};\n"


def main() -> None:
    names = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
    OUTPUT.write_text(
        "// Made by scripts/golden/grids.py. Do not edit.\n" + "".join(map(table, names))
    )


if __name__ == "__main__":
    main()
