"""Drives a real arm from `awr serve`. It uses none of the packages beside it."""
