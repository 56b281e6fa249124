"""What the checks against other programs share: running heddle in a folder of its own."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[3]
HEDDLE = str(Path(sys.argv.pop(1)).resolve())


class CommandTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [HEDDLE, *arguments, "--json"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def heddle(self, *arguments: str) -> dict[str, Any]:
        done = self.attempt(*arguments)
        self.assertEqual(done.returncode, 0, done.stdout[-2000:] + done.stderr)
        report: dict[str, Any] = json.loads(done.stdout)
        return report
