"""SmolVLM2's real weights: our one pass against transformers running each prefix separately, in f32."""

import json
from collections.abc import Iterator

from harness.binaries import execute
from harness.demo import TASK, VIDEO
from harness.results import Result, parity
from peers.vlm.clips import distance, ours, sample, wrong_prompts
from peers.vlm.smolvlm import LARGE, SMALL, SmolVlm

PREFIXES = [1, 2, 3]


def run() -> Iterator[Result]:
    whole = sample(VIDEO, len(PREFIXES))
    for case, name, side in [("smolvlm-256m-128px", SMALL, 128), ("smolvlm-500m", LARGE, 512)]:
        peer, clip = SmolVlm(name), whole.stretched(side, side)
        log_p = [peer.afresh(clip.prefix(frames)) for frames in PREFIXES]
        got = ours(name, clip, PREFIXES, side)
        yield parity(case, distance(got["log_p"], log_p), 0.002)

        image = peer.model.config.image_token_id
        words = [[None if id == image else id for id in peer.prompt(clip.prefix(n))] for n in PREFIXES]
        yield parity(f"{case}-tokens", wrong_prompts(got["prompts"], "id", words), 0)

        sizes = ["--prefixes", len(PREFIXES), "--max-frames", len(PREFIXES), "--image-size", side]
        command = ["score", VIDEO, "--task", TASK, "--model", name, "--precision", "f32", "--json", *sizes]
        from_file = json.loads(execute("awr", *command).stdout)["log_p_true"]
        yield parity(f"{case}-from-video", distance(from_file, [true for true, _ in log_p]), 0.1)
