"""The heddle command. Here `--load` also takes a Python file that registers kernels."""

import runpy
import signal
import sys

from . import command


def main() -> int:
    arguments: list[str] = []
    for argument in sys.argv[1:]:
        if argument.startswith("--load="):
            arguments.append("--load")
            argument = argument.removeprefix("--load=")
        if arguments[-1:] == ["--load"] and argument.endswith(".py"):
            arguments.pop()
            runpy.run_path(argument)
        else:
            arguments.append(argument)
    # Python's own handlers would run only once the command had ended.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    return command(*arguments)


if __name__ == "__main__":
    sys.exit(main())
