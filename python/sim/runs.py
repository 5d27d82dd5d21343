"""Drives the real `awr`, which resumes or reuses whatever a run folder already holds."""

import argparse
import hashlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from harness.binaries import ROOT, TARGET, binary

HOME = TARGET / "closed-loop"
CONFIG = ROOT / "configs/closed-loop.toml"


def dataset_folder(text: str) -> Path:
    """An argument type."""
    if not Path(text, "meta/info.json").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a LeRobot dataset: it has no meta/info.json")
    return Path(text).resolve()


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@dataclass(frozen=True)
class Run:
    dataset: Path
    config: Path = CONFIG
    name: str = "unlabelled"

    @property
    def folder(self) -> Path:
        dataset = f"{self.dataset.name}-{digest(bytes(self.dataset))[:6]}"
        return HOME / "runs" / dataset / self.config.stem / self.name

    def call(self, command: str, *flags: str) -> None:
        target = [str(self.dataset), "--out", str(self.folder), "--config", str(self.config), "--overwrite"]
        subprocess.run([binary(), command, *target, *flags], stdout=sys.stderr, check=True)

    def column(self, table: str, name: str) -> np.ndarray:
        return pq.read_table(self.folder / f"{table}.parquet", columns=[name])[name].to_numpy()
