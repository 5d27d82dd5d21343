"""Builds and runs our binaries."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
SOFTWARE_GPU = "AWR_SOFTWARE_GPU"
# The cargo features that each binary was last built with.
BUILT: dict[str, str] = {}


def binary(name: str = "awr") -> Path:
    """Builds `awr`, or the cargo example of that name. If AWR names a built `awr`, nothing is built."""
    if built := os.environ.get("AWR"):
        return Path(built) if name == "awr" else Path(built).with_name("examples") / name
    kind, folder = ("--bin", "release") if name == "awr" else ("--example", "release/examples")
    features = "awr/gpu" if SOFTWARE_GPU in os.environ else ""
    # Cargo keeps both builds, and links the one that is asked for to the same place.
    if BUILT.get(name) != features:
        command = ["cargo", "build", "--quiet", "--release", "--features", features, kind, name]
        subprocess.run(command, cwd=ROOT, check=True)
        BUILT[name] = features
    return TARGET / folder / name


def with_software_gpu() -> AbstractContextManager[object]:
    """Inside it, our binaries have `--device gpu`, and may use a software driver for it."""
    return patch.dict(os.environ, {SOFTWARE_GPU: "1"})


@dataclass
class Finished:
    stdout: str
    seconds: float
    peak_mb: float


# A child of a large process reports that process's peak as its own, so a small one stands between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[2:])
peak_kb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, peak_kb * 1024 / 1e6, file=file)
sys.exit(code)
"""


def finish(command: list[object]) -> Finished:
    with tempfile.NamedTemporaryFile("r") as figures:
        measured = [sys.executable, "-S", "-c", MEASURE, figures.name, *map(str, command)]
        stdout = subprocess.run(measured, stdout=subprocess.PIPE, text=True, check=True).stdout
        return Finished(stdout, *map(float, figures.read().split()))


def execute(name: str, *args: object) -> Finished:
    """Runs one of our binaries to its end."""
    return finish([binary(name), *args])


@contextmanager
def serving(policy: Path, *flags: str) -> Iterator[str]:
    """The address of an `awr serve` that lasts as long as the block."""
    with subprocess.Popen(
        [binary(), "serve", policy, "--port", "0", *flags], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            if not (address := server.stdout.readline().strip()):
                sys.exit(f"awr could not serve {policy}")
            yield address
        finally:
            server.terminate()
