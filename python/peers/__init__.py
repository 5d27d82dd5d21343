"""transformers' and LeRobot's models, set up to be compared with ours."""
