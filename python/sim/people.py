"""Demonstrations by people, in simulators that are no part of this project.

Their folder has `study.py`, which writes a dataset and makes an attempt, and `worlds.py`.
"""

import importlib
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from sim.camera import coarsen_meshes
from sim.runs import HOME

DEMONSTRATIONS = {
    "operator-a": "so100/operator-a.npz",
    "operator-b": "so100/operator-b.npz",
    "pusht": "pusht/demos.npz",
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
        return self.study.PushT() if self.name == "pusht" else self.study.So100()

    def settings(self) -> dict[str, Any]:
        """Its own, for training. Scoring is the same for every study."""
        file = (self.folder / DEMONSTRATIONS[self.name]).with_name("awr.toml")
        return {table: keys for table, keys in tomllib.loads(file.read_text()).items() if table != "annotate"}

    def dataset(self) -> Path:
        if not (HOME / self.name / "meta/info.json").exists():
            world = self.world()
            if hasattr(world, "model"):
                coarsen_meshes(world.model)
            self.study.write_dataset(HOME / self.name, world, dict(np.load(self.folder / DEMONSTRATIONS[self.name])))
            if renderer := getattr(world, "renderer", None):
                renderer.close()
        return HOME / self.name
