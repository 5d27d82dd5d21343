"""LeRobot's policies: the peers of `awr train` and `awr serve`."""
