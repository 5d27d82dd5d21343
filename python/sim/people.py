"""Demonstrations by people, in simulators that are no part of this project.

Their folder has `study.py`, which writes a dataset and makes an attempt, and `worlds.py`.
"""

import importlib
import json
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sim.camera import coarsen_meshes
from sim.rollout import Rollout, cached, from_each_start
from sim.runs import HOME

FIRST_START = 100_000
DEMONSTRATIONS = {
    "operator-a": "so100/operator-a.npz",
    "operator-b": "so100/operator-b.npz",
    "pusht": "pusht/demos.npz",
    "pusht-camera": "pusht/demos.npz",
}


@dataclass(frozen=True)
class People:
    folder: Path
    name: str

    @property
    def study(self) -> ModuleType:
        if str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))
        return importlib.import_module("study")

    def world(self) -> Any:
        return self.study.PushT() if self.name.startswith("pusht") else self.study.So100()

    def config(self, scoring: Path) -> Path:
        """It trains with its own settings, and is annotated as every study is."""
        tables = tomllib.loads((self.folder / DEMONSTRATIONS[self.name]).with_name("awr.toml").read_text())
        if self.name.endswith("-camera"):
            tables = {"compact": {"use_environment_state": False}}
        tables["annotate"] = tomllib.loads(scoring.read_text()).get("annotate", {})
        lines = [
            f"{table}.{key} = {json.dumps(value)}\n"
            for table, keys in tables.items()
            for key, value in keys.items()
        ]
        (file := HOME / f"{self.name}-{scoring.name}").write_text("".join(lines))
        return file

    def roll_out(self, policy: Path, count: int) -> list[Rollout]:
        def attempts(address: str) -> list[Rollout]:
            world = self.world()

            def attempt_from(start: int, client: Any) -> Rollout:
                score, steps = self.study.attempt(world, client, FIRST_START + start)
                return Rollout(score, steps / self.study.FPS if score >= 1 else None)

            return from_each_start(address, count, attempt_from)

        return cached(self.name, policy, sorted(self.folder.glob("*.py")), count, attempts)

    def dataset(self) -> Path:
        folder = HOME / self.name.removesuffix("-camera")
        if not (folder / "meta/info.json").exists():
            world = self.world()
            if hasattr(world, "model"):
                coarsen_meshes(world.model)
            self.study.write_dataset(folder, world, dict(np.load(self.folder / DEMONSTRATIONS[self.name])))
            if renderer := getattr(world, "renderer", None):
                renderer.close()
        return folder
