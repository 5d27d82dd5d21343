"""The dataset that the repository holds."""

from harness.binaries import ROOT

DEMO = ROOT / "tests/data/demo"
VIDEO = DEMO / "videos/observation.images.front/chunk-000/file-000.mp4"
TASK = "Put the red cube on the blue circle"
