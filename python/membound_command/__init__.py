"""Starts the membound command, which a wheel keeps beside this file.

This is no part of the membound package, because importing that would load NumPy on every run.
"""

import os
import signal
import sys


def main() -> None:
    # Python ignores these, and a program that it becomes would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "membound"), ["membound", *sys.argv[1:]])
