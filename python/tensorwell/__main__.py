"""Starts the command line, which is a C program inside the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.environ.setdefault("TENSORWELL_PYTHON", sys.executable)
    os.execv(Path(__file__).parent / "tensorwell", ["tensorwell", *sys.argv[1:]])


if __name__ == "__main__":
    main()
