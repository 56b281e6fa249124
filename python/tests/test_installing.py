"""The README's example, in a fresh environment that has nothing of the checkout's."""

import os
import re
import subprocess
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OF_THE_CHECKOUT = ("VK_", "HEDDLE_", "CMAKE_", "PYTHON", "LD_")


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_runs(source: str, tmp_path: Path) -> None:
    venv.create(tmp_path / "env", with_pip=True)
    python = str(tmp_path / "env/bin/python")
    clean = {name: it for name, it in os.environ.items() if not name.startswith(OF_THE_CHECKOUT)}
    paths = clean["PATH"].split(os.pathsep)
    clean["PATH"] = os.pathsep.join(it for it in paths if not it.startswith(str(ROOT)))
    wanted = str(next(ROOT.glob("dist/*.whl"))) if source == "wheel" else f"git+file://{ROOT}"
    subprocess.run([python, "-m", "pip", "install", wanted], cwd=tmp_path, env=clean, check=True)
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[0]
    said = subprocess.check_output([python, "-c", example], cwd=tmp_path, env=clean, text=True)
    assert "q4_k[384,1536]" in said and "is right on" in said
