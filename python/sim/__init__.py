"""A MuJoCo SO-101: its tasks, a scripted operator, and the closed-loop study of the weights."""

import os
import sys

# MuJoCo reads these when it is first imported. Frames are too small for Mesa's threads to pay.
os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ.setdefault("LP_NUM_THREADS", "0")
# The AV1 encoder otherwise prints its settings for every episode.
os.environ.setdefault("SVT_LOG", "1")
# PyTorch imports Triton if it can, and Triton's LLVM crashes beside Mesa's. Nothing here uses a GPU.
sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
