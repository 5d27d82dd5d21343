"""Drives an SO-100/101 from `awr serve`, through LeRobot's robot interface.

The `--robot.*` options are `lerobot-rollout`'s. The arm moves only on a reply that came in time and holds
nothing but finite numbers, and never faster than `--max_speed`. It carries out one chunk while
the server computes the next, and stands still if that comes late.
"""

import math
import sys
from contextlib import closing

from lerobot.cameras.opencv import OpenCVCameraConfig  # noqa: F401  (importing registers the type)
from lerobot.cameras.realsense import RealSenseCameraConfig  # noqa: F401
from lerobot.configs import parser
from lerobot.robots import make_robot_from_config, so_follower  # noqa: F401
from lerobot.utils.import_utils import register_third_party_plugins

from robot_client.arm import Arm, Options
from robot_client.server import Server, Stop


@parser.wrap()
def drive(options: Options) -> None:
    for name in ("fps", "duration", "max_speed", "deadline"):
        if not 0 < getattr(options, name) < math.inf:
            raise Stop(f"--{name} is {getattr(options, name)}; give a number above 0")
    robot = make_robot_from_config(options.robot)
    arm = Arm(robot, options)
    with closing(Server(options.server)) as server:
        arm.check(server.metadata)
        robot.connect()
        try:
            arm.attempt(server)
        except BaseException:
            # LeRobot would cut the torque, and an arm in mid-air would fall.
            robot.config.disable_torque_on_disconnect = False
            print(
                "The arm is holding its pose. Support it before you reconnect or cut power.", file=sys.stderr
            )
            raise
        finally:
            robot.disconnect()


def main() -> None:
    register_third_party_plugins()
    try:
        drive()
    except Stop as cause:
        sys.exit(f"stopped: {cause}")
    except KeyboardInterrupt:
        sys.exit("stopped: interrupted")


if __name__ == "__main__":
    main()
