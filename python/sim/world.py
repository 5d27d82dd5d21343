"""The arm, the table and the two tasks. Lengths are in metres and joints in radians."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import mujoco
import numpy as np
from so101_nexus import object_slots
from so101_nexus.config import PickAndPlaceConfig, StackCubeConfig
from so101_nexus.mujoco.pick_and_place import PickAndPlaceEnv
from so101_nexus.mujoco.stack_cube import StackCubeEnv

from sim.scenes import SCENES, Scene

OPEN, SHUT = 0.6, -0.1
PAN_AXIS = np.array([0.039, 0.0])
HOME = np.array([0.2, 0.0, 0.09])
SPAWN: dict[str, Any] = {
    "spawn_center": (0, 0),
    "spawn_min_radius": 0.19,
    "spawn_max_radius": 0.25,
    "spawn_angle_half_range_deg": 35,
    "terminate_on_success": False,
}
TABLE = """<asset><texture name="table" type="2d" builtin="flat" width="512" height="512"/>
<material name="table" texture="table" texuniform="true" texrepeat="3 3" specular="0"/></asset></mujoco>"""


def with_table(make: Callable[[], Any]) -> Any:
    """An environment whose model has a texture to spare, which its makers have no option for."""
    build = object_slots.build_object_scene_xml
    with patch.object(
        object_slots, build.__name__, lambda *args, **more: build(*args, **more).replace("</mujoco>", TABLE)
    ):
        return make()


class World(ABC):
    """A cube that has to reach a target."""

    target_height: float

    def __init__(self, look: Scene, instruction: str, scene: Any, cubes: list[int]) -> None:
        """`cubes` holds each cube's address in `qpos`, first the one that is moved."""
        self.look, self.instruction, self.scene, self.cubes = look, instruction, scene, cubes
        self.model, self.data, self.seed = scene.model, scene.data, 0
        self.substeps = round(1 / look.fps / self.model.opt.timestep)
        self.model.opt.timestep = 1 / look.fps / self.substeps
        self.scratch = mujoco.MjData(self.model)
        self.site = self.model.site("gripperframe").id

    @abstractmethod
    def target(self) -> np.ndarray:
        """Where on the table the cube belongs."""

    @abstractmethod
    def at_rest_on_target(self) -> bool: ...

    def reset(self, seed: int) -> None:
        self.seed = seed
        self.scene.reset(seed=seed)
        # Cubes face the arm, so that no grasp needs the wrist rolled.
        for address in self.cubes:
            x, y = self.data.qpos[address : address + 2] - PAN_AXIS
            half_yaw = np.arctan2(y, x) / 2
            self.data.qpos[address + 3 : address + 7] = [np.cos(half_yaw), 0, 0, np.sin(half_yaw)]
        home = [*self.joints_for(HOME, np.array([0, 0, 0, 1.57, 0])), OPEN]
        self.data.qpos[:6] = self.data.ctrl[:6] = home
        self.data.qvel[:] = 0
        mujoco.mj_forward(self.model, self.data)

    def step(self, action: np.ndarray) -> None:
        self.data.ctrl[:6] = action
        mujoco.mj_step(self.model, self.data, nstep=self.substeps)

    def joints_for(self, point: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """Damped least-squares inverse kinematics: the gripper at `point`, pointing down if it can."""
        joints, tilt_weight = guess.copy(), 0.05
        linear, angular = np.zeros((2, 3, self.model.nv))
        for _ in range(12):
            self.scratch.qpos[:5] = joints
            mujoco.mj_kinematics(self.model, self.scratch)
            mujoco.mj_comPos(self.model, self.scratch)
            mujoco.mj_jacSite(self.model, self.scratch, linear, angular, self.site)
            offset = point - self.scratch.site_xpos[self.site]
            tilt = np.cross(self.scratch.site_xmat[self.site][2::3], [0, 0, -1])
            jacobian = np.vstack([linear, tilt_weight * angular])[:, :4]
            error = np.concatenate([offset, tilt_weight * tilt])
            joints[:4] += np.linalg.solve(jacobian.T @ jacobian + 1e-5 * np.eye(4), jacobian.T @ error)
            joints[3] = min(joints[3], 1.65)
            if np.abs(offset).max() < 2e-4:
                break
        return joints

    def joints(self) -> np.ndarray:
        return self.data.qpos[:6].copy()

    def cube(self) -> np.ndarray:
        return self.data.qpos[self.cubes[0] : self.cubes[0] + 3].copy()

    def gripper(self) -> np.ndarray:
        return self.data.site_xpos[self.site].copy()

    def observation(self) -> dict[str, np.ndarray]:
        """What a policy may read, under the dataset's keys and in its units."""
        cube, target = self.cube(), self.target()
        objects = np.concatenate([cube, target, cube - self.gripper(), target - cube[:2]])
        return {
            "observation.state": np.degrees(self.joints().astype(np.float32)),
            "observation.environment_state": objects.astype(np.float32),
        }

    def grasped(self) -> bool:
        return bool(self.scene._is_grasping() > 0.5)

    def to_cube(self) -> float:
        return float(np.linalg.norm(self.cube() - self.gripper()))

    def to_target(self) -> float:
        return float(np.linalg.norm(self.cube()[:2] - self.target()))

    def success(self) -> bool:
        return self.at_rest_on_target() and not self.grasped()

    def progress(self) -> float:
        """The truth: up to 0.35 while reaching, 0.45 to 0.9 while carrying, 1 when done."""
        if self.success():
            return 1.0
        if self.grasped():
            left = self.to_target() + 0.3 * abs(self.cube()[2] - self.target_height)
            return 0.45 + 0.45 * max(0.0, 1 - left / 0.25)
        return 0.35 * max(0.0, 1 - self.to_cube() / 0.16)

    def share_done(self) -> float:
        """The share of the four subtasks done: reach, grasp, carry, release."""
        if self.success():
            return 1.0
        if self.grasped():
            return 0.75 if self.to_target() < 0.025 else 0.5
        return 0.25 if self.to_cube() < 0.025 else 0.0


class Place(World):
    target_height = 0.0

    def __init__(self, look: Scene = SCENES["plain"]) -> None:
        colours = {"cube_colors": look.cube, "target_colors": look.target}
        config = PickAndPlaceConfig(min_object_target_separation=0.09, **colours, **SPAWN)
        scene = with_table(lambda: PickAndPlaceEnv(config))
        instruction = f"Put the {look.cube} cube on the {look.target} circle"
        super().__init__(look, instruction, scene, [scene._slots[0].qpos_addr])

    def target(self) -> np.ndarray:
        return self.scene._get_target_pos()[:2]

    def at_rest_on_target(self) -> bool:
        return self.to_target() < 0.025 and bool(self.cube()[2] < 0.02)


class Stack(World):
    def __init__(self, look: Scene = SCENES["plain"]) -> None:
        colours = {"cube_a_colors": look.cube, "cube_b_colors": look.target}
        scene = with_table(
            lambda: StackCubeEnv(StackCubeConfig(min_cube_separation=0.06, **colours, **SPAWN))
        )
        instruction = f"Stack the {look.cube} cube on the {look.target} cube"
        super().__init__(look, instruction, scene, [scene._slot_a.qpos_addr, scene._slot_b.qpos_addr])
        self.target_height = 2 * scene.cube_half_size

    def target(self) -> np.ndarray:
        return self.scene._get_cube_b_pose()[:2]

    def at_rest_on_target(self) -> bool:
        _, stacked = self.scene._stack_state(self.cube(), self.scene._get_cube_b_pose()[:3])
        return bool(stacked and self.scene._is_cube_a_static())


WORLDS: dict[str, type[Place] | type[Stack]] = {"place": Place, "stack": Stack}
