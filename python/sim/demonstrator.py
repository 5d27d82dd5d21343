"""A scripted operator who pauses, misses the cube, drops it and sets it down in the wrong place."""

from collections.abc import Iterator

import numpy as np

from sim.world import OPEN, PAN_AXIS, SHUT, World

# The chance of a pause after each move, and of each other flaw in an episode.
CHANCES = {"pause": 0.25, "miss": 0.5, "drop": 0.25, "misplace": 0.3}
TREMOR = 0.0012

# Each item is an action, and whether it is part of a flaw. The caller steps the world between items.
Actions = Iterator[tuple[np.ndarray, bool]]


class Demonstrator:
    """One episode, from a world that was just reset."""

    def __init__(self, world: World, seed: int, clean: bool) -> None:
        self.world, self.clean = world, clean
        self.random = np.random.default_rng(seed)
        self.point, self.joints, self.jaw = world.gripper(), world.joints()[:5], OPEN
        self.flaws: list[str] = []
        # Durations below are in tenths of a second.
        self.pace = world.look.fps // 10

    def actions(self) -> Actions:
        world = self.world
        if self.slips("miss"):
            yield from self.grasp(world.cube()[:2] + self.sideways(0.03, 0.045), flawed=True)
            yield from self.move(self.point, OPEN, steps=3)
        yield from self.grasp(world.cube()[:2])
        if self.slips("drop"):
            yield from self.move(np.append(0.7 * self.point[:2] + 0.3 * world.target(), 0.05), SHUT)
            for _ in range(2):
                yield from self.move(self.point, OPEN, flawed=True, steps=3)
            yield from self.grasp(world.cube()[:2])
        spot = world.target() - (world.cube() - world.gripper())[:2]
        if misplaced := self.slips("misplace"):
            spot += self.sideways(0.045, 0.07)
        low = 0.018 + (0 if misplaced else world.target_height)
        yield from self.move(np.append(spot, 0.06 + world.target_height / 2), SHUT, misplaced)
        if world.target_height and not misplaced:
            # A cube is a small target, so look again before lowering.
            spot += world.target() - world.cube()[:2]
        yield from self.move(np.append(spot, low), SHUT, misplaced)
        yield from self.move(np.append(spot, low), OPEN, misplaced, steps=4)
        yield from self.move(np.append(spot, 0.07 + world.target_height / 2), OPEN, misplaced)

    def grasp(self, spot: np.ndarray, flawed: bool = False) -> Actions:
        yield from self.move(np.append(spot, 0.055), OPEN, flawed)
        yield from self.move(np.append(spot, 0.014), OPEN, flawed)
        yield from self.move(np.append(spot, 0.014), SHUT, flawed, steps=4)
        yield from self.move(np.append(spot, 0.06), SHUT, flawed)

    def move(self, point: np.ndarray, jaw: float, flawed: bool = False, steps: int | None = None) -> Actions:
        start, start_jaw = self.point, self.jaw
        steps = steps or max(3, int(np.linalg.norm(point - start) / self.random.uniform(0.009, 0.013)))
        steps *= self.pace
        for step in range(1, steps + 1):
            self.point = start + (point - start) * step / steps
            self.jaw = start_jaw + (jaw - start_jaw) * step / steps
            yield self.action(), flawed
        if self.happens("pause"):
            for _ in range(self.pace * self.random.integers(5, 16)):
                yield self.action(), True

    def action(self) -> np.ndarray:
        self.joints = self.world.joints_for(self.point + self.random.normal(0, TREMOR, 3), self.joints)
        return np.append(self.joints, self.jaw)

    def sideways(self, least: float, most: float) -> np.ndarray:
        """An offset to the left or right of the line from the arm to the cube."""
        x, y = self.world.cube()[:2] - PAN_AXIS
        left = np.array([-y, x]) / np.hypot(x, y)
        return left * self.random.choice([-1, 1]) * self.random.uniform(least, most)

    def happens(self, flaw: str) -> bool:
        return self.random.random() < CHANCES[flaw] and not self.clean

    def slips(self, flaw: str) -> bool:
        if happened := self.happens(flaw):
            self.flaws.append(flaw)
        return happened
