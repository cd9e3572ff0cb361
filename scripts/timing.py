"""What the benchmarks share: the cost of a whole process."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process stands between this one and the one measured.
MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: int


def run_python(*arguments: object, python: object = sys.executable) -> Cost:
    """Run Python with these arguments. If it fails, end with its messages."""
    command = [sys.executable, "-c", MEASURE, *map(str, (python, *arguments))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    seconds, cpu_seconds, peak = done.stdout.split()
    return Cost(float(seconds), float(cpu_seconds), int(peak) >> (20 if sys.platform == "darwin" else 10))
