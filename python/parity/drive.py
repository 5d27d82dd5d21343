"""`scripts/drive` on the simulator's LeRobot adapter: with `awr serve`, then with servers that misbehave."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from openpi_client.msgpack_numpy import packb
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from harness.binaries import serving
from harness.results import Result, parity
from robot_client.__main__ import main
from sim import rig

SPEED, STEPS = 20, 3
REACH = SPEED / rig.FPS
METADATA = {"inputs": {"observation.state": [6]}, "actions": [5, 6], "n_action_steps": STEPS}
FAR = np.full((5, 6), 1e6, dtype=np.float32)

Fault = Callable[[ServerConnection], object]


def spoiled(value: float) -> Fault:
    """The bad value is in a step that would never be carried out."""
    return lambda socket: socket.send(packb({"actions": np.vstack([FAR[1:], [0, 0, value, 0, 0, 0]])}))


def late(socket: ServerConnection) -> None:
    time.sleep(2)
    socket.send(packb({"actions": FAR}))


FAULTS: list[tuple[Fault, str]] = [
    (late, "no reply came within 1 s"),
    (spoiled(np.nan), "not finite"),
    (spoiled(np.inf), "not finite"),
    (lambda socket: socket.send(packb({"actions": FAR[:, :5]})), "has the shape [5, 5]"),
    (lambda socket: socket.send(b"\xc1"), "no array of actions"),
    (lambda socket: socket.send("out of memory"), "out of memory"),
    (lambda socket: socket.close(), "the connection failed"),
]


@contextmanager
def stand_in(fault: Fault) -> Iterator[str]:
    """A server whose first reply is far away, and whose second is `fault`."""

    def converse(socket: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            for reply in (METADATA, {"actions": FAR}):
                socket.send(packb(reply))
                socket.recv()
            fault(socket)

    with serve(converse, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def drive(address: str, cameras: dict[str, Any], *more: str) -> tuple[rig.Motion, str]:
    """What the arm did, and why it stopped early if it did."""
    flags = [f"--server={address}", "--task=Wave", f"--fps={rig.FPS}", f"--max_speed={SPEED}", *more]
    with rig.watching() as motion:
        try:
            rig.command(main, [*flags, *rig.robot_flags(cameras), "--robot.use_degrees=false"])
        except SystemExit as stop:
            return motion, str(stop.code)
    return motion, ""


def longest_step(motion: rig.Motion) -> float:
    return float(np.abs(np.diff([motion.poses[0], *motion.targets], axis=0)).max())


def run() -> Iterator[Result]:
    with serving(rig.trained().policy) as address:
        motion, cause = drive(address, rig.CAMERAS, "--duration=2", "--deadline=30")
        assert not cause and motion.released, cause
        assert np.allclose(motion.targets[-1], motion.poses[0], atol=1e-4), "the arm did not go back"
        moved = float(np.ptp(motion.poses, axis=0).max())
        assert moved > 3, f"the arm moved by only {moved}"
        steps = [longest_step(motion)]

        wrist, front = rig.CAMERAS.values()
        for cameras, fault in [({"wrist": wrist}, "needs"), ({"wrist": front, "front": wrist}, "shape")]:
            motion, cause = drive(address, cameras)
            assert fault in cause and motion.released is None, cause

    further = 0
    for misbehave, expected in FAULTS:
        with stand_in(misbehave) as address:
            motion, cause = drive(address, {}, "--deadline=1")
        assert expected in cause and motion.released is False, cause
        further += abs(len(motion.targets) - STEPS)
        steps.append(longest_step(motion))
    yield parity("drive-limit", abs(max(steps) - REACH), 1e-4, limit=REACH, moved=round(moved, 1))
    yield parity("drive-stops", further, 0, faults=len(FAULTS))
