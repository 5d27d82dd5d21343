"""awr's `compact` policy for LeRobot, which imports this package by its name."""

from lerobot_policy_awr.configuration_compact import CompactConfig

__all__ = ["CompactConfig"]
