"""`scripts/drive` on the simulator's LeRobot adapter: with `awr serve`, then with servers that misbehave."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from openpi_client.msgpack_numpy import packb, unpackb
from websockets.exceptions import ConnectionClosed
from websockets.protocol import State
from websockets.sync.server import ServerConnection, serve

from harness.binaries import serving
from harness.results import Result, parity
from robot_client.__main__ import main
from sim import rig

SPEED, STEPS = 20, 3
REACH = SPEED / rig.FPS
METADATA = {"inputs": {"observation.state": [6]}, "actions": [5, 6], "n_action_steps": STEPS}
FAR = np.full((5, 6), 1e6, dtype=np.float32)
# A slow motion, which gives each step a target of its own.
RAMP = 0.1 * np.arange(60)[:, None]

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
def stand_in(converse: Callable[[ServerConnection], None]) -> Iterator[str]:
    def until_closed(socket: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            converse(socket)

    with serve(until_closed, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def misbehave(fault: Fault, socket: ServerConnection) -> None:
    """The first reply is far away, and the second is `fault`."""
    for reply in (METADATA, {"actions": FAR}):
        socket.send(packb(reply))
        socket.recv()
    fault(socket)


def follow_ramp(motion: rig.Motion, socket: ServerConnection) -> None:
    """After its first reply, it answers only once the arm has moved on from what it saw."""
    socket.send(packb({**METADATA, "actions": [8, 6], "n_action_steps": 8}))
    start = unpackb(socket.recv())["observation.state"]
    while True:
        seen = motion.observed[-1]
        while seen and len(motion.targets) == seen and socket.state is State.OPEN:
            time.sleep(0.01)
        socket.send(packb({"actions": start + RAMP[seen : seen + 8]}))
        socket.recv()


def drive(address: str, cameras: dict[str, Any], *more: str) -> str:
    """Why the arm stopped early, if it did."""
    flags = [f"--server={address}", "--task=Wave", f"--fps={rig.FPS}", f"--max_speed={SPEED}", *more]
    try:
        rig.command(main, [*flags, *rig.robot_flags(cameras), "--robot.use_degrees=false"])
    except SystemExit as stop:
        return str(stop.code)
    return ""


def longest_step(motion: rig.Motion) -> float:
    return float(np.abs(np.diff([motion.poses[0], *motion.targets], axis=0)).max())


def run() -> Iterator[Result]:
    with serving(rig.trained().policy) as address:
        with rig.watching() as motion:
            cause = drive(address, rig.CAMERAS, "--duration=2", "--deadline=30")
        assert not cause and motion.released, cause
        assert np.allclose(motion.targets[-1], motion.poses[0], atol=1e-4), "the arm did not go back"
        moved = float(np.ptp(motion.poses, axis=0).max())
        assert moved > 3, f"the arm moved by only {moved}"
        steps = [longest_step(motion)]

        wrist, front = rig.CAMERAS.values()
        for cameras, fault in [({"wrist": wrist}, "needs"), ({"wrist": front, "front": wrist}, "shape")]:
            with rig.watching() as motion:
                cause = drive(address, cameras)
            assert fault in cause and motion.released is None, cause

    further = 0
    for reply, expected in FAULTS:
        with stand_in(partial(misbehave, reply)) as address, rig.watching() as motion:
            cause = drive(address, {}, "--deadline=1")
        assert expected in cause and motion.released is False, cause
        further += abs(len(motion.targets) - STEPS)
        steps.append(longest_step(motion))
    yield parity("drive-limit", abs(max(steps) - REACH), 1e-4, limit=REACH, moved=round(moved, 1))
    yield parity("drive-stops", further, 0, faults=len(FAULTS))

    with rig.watching() as motion, stand_in(partial(follow_ramp, motion)) as address:
        cause = drive(address, {}, "--duration=4", "--deadline=5")
    assert not cause, f"the arm waited for a chunk: {cause}"
    # A step that is skipped or repeated where two chunks meet leaves the ramp.
    count = 4 * rig.FPS
    error = np.abs(np.array(motion.targets[:count]) - motion.poses[0] - RAMP[:count]).max()
    yield parity("drive-overlap", error, 1e-4, chunks=len(motion.observed) - 1)
