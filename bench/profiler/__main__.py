"""Measures the profiler. Run it from the repository, after `make bench-profiler` has built."""

import sys

from . import accuracy, addresses, applications, damon, growth, importing, overhead
from .sections import main

SECTIONS = {
    "accuracy": accuracy.run,
    "addresses": addresses.run,
    "overhead": overhead.run,
    "whole": overhead.run_whole,
    "damon": damon.run,
    "import": importing.run,
    "large": importing.run_large,
    "growth": growth.run,
    "applications": applications.run,
}


if __name__ == "__main__":
    sys.exit(main("profiler", __doc__, SECTIONS))
