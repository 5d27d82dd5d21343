"""SmolVLM2-500M against transformers scoring each prefix afresh, as LeRobot does."""

from collections.abc import Iterator

import torch

from harness.results import Result
from peers.compiled import compile_tower
from peers.vlm.clips import Clip
from peers.vlm.smolvlm import LARGE, SmolVlm
from peers.vlm.timing import Peer, episode, race


def afresh(dtype: torch.dtype) -> Peer:
    model = SmolVlm(LARGE, dtype)
    compile_tower(model.model.model.vision_model)

    def score(clip: Clip) -> list[list[float]]:
        clip = clip.stretched(512, 512)
        return [model.afresh(clip.prefix(frames + 1)) for frames in range(len(clip.images))]

    return score


def run() -> Iterator[Result]:
    work = SmolVlm(LARGE).work(episode().stretched(512, 512))
    yield race("annotate-recompute", LARGE, afresh, work, rounds=1, others=[])
