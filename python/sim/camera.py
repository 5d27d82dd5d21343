"""The front and wrist cameras, rendered in software."""

import copy

import mujoco
import numpy as np

from sim.clutter import Clutter
from sim.world import World

KEY = "observation.images.front"
WRIST_KEY = "observation.images.wrist"
# How far the front camera is knocked after recording, in metres and degrees.
NUDGE = 0.01, 2.0


def coarsen_meshes(model: mujoco.MjModel, cell: float = 0.0015) -> None:
    """Merges vertices that share a cell. Nine faces in ten go, and with them most of a frame's cost."""
    for mesh in range(model.nmesh):
        start = model.mesh_faceadr[mesh]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        cells = np.floor(vertices / cell).astype(int)
        _, first, cell_of = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        faces = first[cell_of][model.mesh_face[start:][: model.mesh_facenum[mesh]]]
        kept = np.flatnonzero((faces != np.roll(faces, 1, axis=1)).all(axis=1))
        model.mesh_face[start : start + len(kept)] = faces[kept]
        model.mesh_facenormal[start : start + len(kept)] = model.mesh_facenormal[start + kept]
        model.mesh_facenum[mesh] = len(kept)


class Camera:
    """One at a time: closing a renderer spoils the OpenGL state of any other."""

    def __init__(self, world: World, width: int | None = None, height: int | None = None) -> None:
        model, look = copy.copy(world.model), world.look
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        coarsen_meshes(model, look.mesh_cell)
        self.clutter = Clutter(world, model) if look.wood else None
        self.world = world
        self.renderer = mujoco.Renderer(model, height or width or look.height, width or look.width)
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self.renderer.scene.flags[effect] = 0
        self.view = mujoco.MjvCamera()
        self.aim()

    def aim(self) -> None:
        self.view.lookat[:] = [0.2, 0, 0.02]
        self.view.distance, self.view.azimuth, self.view.elevation = self.world.look.view

    def position(self) -> np.ndarray:
        azimuth, elevation = np.radians([self.view.azimuth, self.view.elevation])
        ahead = [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
        return self.view.lookat - self.view.distance * np.array(ahead)

    def nudge(self, seed: int) -> None:
        """Moves the front camera from where it recorded, and turns it, each in a random direction."""
        self.aim()
        random, (metres, degrees) = np.random.default_rng(seed), NUDGE
        way, turn = random.normal(size=3), random.uniform(0, 2 * np.pi)
        place = self.position() + metres * way / np.linalg.norm(way)
        self.view.azimuth += degrees * np.cos(turn) / np.cos(np.radians(self.view.elevation))
        self.view.elevation += degrees * np.sin(turn)
        self.view.lookat += place - self.position()

    def frame(self, key: str = KEY) -> np.ndarray:
        self.renderer.update_scene(self.world.data, self.view if key == KEY else "wrist_cam")
        if not self.clutter:
            return self.renderer.render()
        self.clutter.add_to(self.renderer.scene)
        return self.clutter.with_noise(self.renderer.render())

    def close(self) -> None:
        self.renderer.close()
