from typing import Any

import pytest

import heddle


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--every-sample", action="store_true", help="all of OpInfo's, not a few")


@pytest.fixture(autouse=True)
def on_the_interpreter() -> None:
    """It compiles nothing, and checks every access."""
    heddle.set_device("reference")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """As testing/skips.sh counts them."""
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        terminalreporter.write_line(f"skipped {report.head_line}: {reason}")
