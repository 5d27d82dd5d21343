"""The front and wrist cameras, rendered in software."""

import copy

import mujoco
import numpy as np

from sim.world import World

KEY = "observation.images.front"
WRIST_KEY = "observation.images.wrist"
SIZE = 256
# About a pixel at the table's distance.
MESH_CELL = 0.0015


def coarsen_meshes(model: mujoco.MjModel) -> None:
    """Merges vertices that share a cell. Nine faces in ten go, and with them most of a frame's cost."""
    for mesh in range(model.nmesh):
        start = model.mesh_faceadr[mesh]
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        cells = np.floor(vertices / MESH_CELL).astype(int)
        _, first, cell_of = np.unique(cells, axis=0, return_index=True, return_inverse=True)
        faces = first[cell_of][model.mesh_face[start:][: model.mesh_facenum[mesh]]]
        kept = np.flatnonzero((faces != np.roll(faces, 1, axis=1)).all(axis=1))
        model.mesh_face[start : start + len(kept)] = faces[kept]
        model.mesh_facenormal[start : start + len(kept)] = model.mesh_facenormal[start + kept]
        model.mesh_facenum[mesh] = len(kept)


class Camera:
    """One at a time: closing a renderer spoils the OpenGL state of any other."""

    def __init__(self, world: World, size: int = SIZE) -> None:
        model = copy.copy(world.model)
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        coarsen_meshes(model)
        self.world, self.renderer = world, mujoco.Renderer(model, size, size)
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self.renderer.scene.flags[effect] = 0
        self.view = mujoco.MjvCamera()
        self.view.lookat[:] = [0.2, 0, 0.02]
        self.view.distance, self.view.azimuth, self.view.elevation = 0.46, 180, -42

    def frame(self, key: str = KEY) -> np.ndarray:
        self.renderer.update_scene(self.world.data, self.view if key == KEY else "wrist_cam")
        return self.renderer.render()

    def close(self) -> None:
        self.renderer.close()
