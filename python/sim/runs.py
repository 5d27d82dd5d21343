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
FROM_CAMERAS = ROOT / "configs/closed-loop-cameras.toml"
WITH_CURVES = ROOT / "configs/closed-loop-curves.toml"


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
    # Further datasets, which are used with the first as one.
    more: tuple[Path, ...] = ()

    @property
    def folder(self) -> Path:
        dataset = f"{self.dataset.name}-{digest(bytes(self.dataset))[:6]}"
        return HOME / "runs" / dataset / self.config.stem / self.name

    def call(self, command: str, *flags: str) -> None:
        # Work is filed by what it depends on, so a run may have that of any other on the same episodes.
        for other in (HOME / "runs").glob(f"{self.dataset.name.partition('-')[0]}-*/*/*"):
            # Feature maps are large, so only a dataset's own runs share them.
            maps = other.glob("features/*/*.bf16") if other.parents[1] == self.folder.parents[1] else []
            for file in [*other.glob("annotations/**/*.json"), *other.glob("features/*/*.f32"), *maps]:
                if not (own := self.folder / file.relative_to(other)).exists():
                    own.parent.mkdir(parents=True, exist_ok=True)
                    own.hardlink_to(file)
        target = [self.dataset, *self.more, "--out", self.folder, "--config", self.config, "--overwrite"]
        subprocess.run([binary(), command, *map(str, target), *flags], stdout=sys.stderr, check=True)

    def column(self, table: str, name: str) -> np.ndarray:
        return pq.read_table(self.folder / f"{table}.parquet", columns=[name])[name].to_numpy()
