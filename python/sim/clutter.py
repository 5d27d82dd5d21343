"""What a real table adds: grain, other things lying about, changing light and sensor noise."""

import colorsys

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter

from sim.world import World

SHAPES = [mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtGeom.mjGEOM_ELLIPSOID]
DISTRACTORS = 5
# In hue, as a share of the circle. A twin of the cube or the target would leave the task ambiguous.
LEAST_DIFFERENCE = 0.08
# In levels of 255.
NOISE = 4


class Clutter:
    """All but the grain changes with the world's seed. The distractors are seen, but cannot be touched."""

    def __init__(self, world: World, model: mujoco.MjModel) -> None:
        """`model` is the one that will be rendered."""
        assert world.look.wood
        self.world, self.seed = world, -1
        random, (dark, light) = np.random.default_rng(0), np.array(world.look.wood)
        side = model.tex_width[0]
        streaks = [gaussian_filter(random.normal(size=(side, side)), it, mode="wrap") for it in ((1, 14), 12)]
        shade = np.clip(0.5 + sum(0.17 * it / it.std() for it in streaks), 0, 1)
        model.tex_data[:] = (dark + shade[..., None] * (light - dark)).astype(np.uint8).ravel()
        model.geom("floor").matid, model.geom("floor").rgba = model.material("table").id, 1
        # An endless floor is drawn as a fine grid, which is slow.
        model.geom("floor").size = 2, 2, 0.5
        model.mat_rgba[(model.mat_rgba[:, :3] == (1, 1, 0)).all(axis=1), :3] = world.look.arm
        self.noise = random.normal(0, NOISE, 1 << 21).astype(np.int16)

    def arrange(self) -> None:
        world = self.world
        self.seed, self.random = world.seed, np.random.default_rng(world.seed)
        uniform = self.random.uniform
        self.lamp = np.array([*uniform(-0.7, 0.7, 2), -1])
        self.light = uniform(0.55, 1.25) * uniform(0.88, 1.12, 3)
        self.flicker = uniform(0, 2 * np.pi)
        colours = [world.model.geom_rgba[geom, :3] for geom in (-1, -2)]
        hues = np.array([colorsys.rgb_to_hsv(*colour)[0] for colour in colours])
        self.things: list[tuple[np.ndarray, ...]] = []
        while len(self.things) < DISTRACTORS:
            spot, size = uniform([0.1, -0.24], [0.36, 0.24]), uniform(0.008, 0.025, 3)
            hue, yaw = uniform(size=2)
            is_clear = min(np.linalg.norm(spot - it) for it in (world.cube()[:2], world.target())) > 0.08
            if is_clear and np.abs((hue - hues + 0.5) % 1 - 0.5).min() > LEAST_DIFFERENCE:
                cos, sin = np.cos(2 * np.pi * yaw), np.sin(2 * np.pi * yaw)
                turned = np.array([cos, -sin, 0, sin, cos, 0, 0, 0, 1])
                colour = np.array(
                    [*colorsys.hsv_to_rgb(hue, uniform(0.3, 1), uniform(0.3, 1)), 1], np.float32
                )
                self.things.append((size, np.append(spot, size[2] / 2), turned, colour))

    def add_to(self, scene: mujoco.MjvScene) -> None:
        if self.seed != self.world.seed:
            self.arrange()
        for i, thing in enumerate(self.things):
            mujoco.mjv_initGeom(scene.geoms[scene.ngeom], SHAPES[i % len(SHAPES)], *thing)
            scene.ngeom += 1
        strength = self.light * (1 + 0.1 * np.sin(self.world.data.time + self.flicker))
        for light in scene.lights[: scene.nlight]:
            light.diffuse[:], light.ambient[:] = light.diffuse * strength, light.ambient * strength
        scene.lights[scene.nlight - 1].dir[:] = self.lamp / np.linalg.norm(self.lamp)

    def with_noise(self, frame: np.ndarray) -> np.ndarray:
        noise = self.noise[self.random.integers(len(self.noise) - frame.size) :][: frame.size]
        return np.clip(frame + noise.reshape(frame.shape), 0, 255).astype(np.uint8)
