"""Times 15 prefixes of one episode, ours and a peer's, with frames decoded and models loaded and warm."""

import json
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

from harness.binaries import execute
from harness.demo import TASK, VIDEO
from harness.results import Result, bench
from peers.peak import has_bf16, share
from peers.vlm.clips import Clip, distance, sample

PREFIXES = 15
# From a clip to log p(True) and log p(False) by prefix.
Peer = Callable[[Clip], list[list[float]]]


def timed(peer: Peer, clip: Clip) -> tuple[float, list[list[float]]]:
    start = time.perf_counter()
    scores = peer(clip)
    return time.perf_counter() - start, scores


def ours(model: object, precision: str, clip: Clip) -> dict[str, Any]:
    finished = execute("time_scorer", model, precision, VIDEO, TASK, *clip.indices)
    return json.loads(finished.stdout) | {"peak_mb": finished.peak_mb}


def episode() -> Clip:
    return sample(VIDEO, PREFIXES, last=140)


def race(
    case: str,
    model: object,
    make: Callable[[torch.dtype], Peer],
    work: dict[str, int],
    rounds: int,
    others: list[str],
) -> Result:
    """Alternates the two, and takes medians. `others` are precisions of ours to time once as well."""
    # PyTorch emulates bf16 on other CPUs, more slowly than it runs f32.
    clip, dtype = episode(), torch.bfloat16 if has_bf16() else torch.float32
    peer = make(dtype)
    # Compiling comes first. A single round is of a peer so slow that two frames must do.
    peer(clip if rounds > 1 else clip.prefix(2))
    our_runs, peer_runs = zip(
        *[(ours(model, "default", clip), timed(peer, clip)) for _ in range(rounds)], strict=True
    )
    ours_s = median(run["score_s"] for run in our_runs)
    return bench(
        case,
        ours_s=ours_s,
        peer_s=median(seconds for seconds, _ in peer_runs),
        peak_mb=our_runs[0]["peak_mb"],
        precision=our_runs[0]["precision"],
        peer_dtype=str(dtype).removeprefix("torch."),
        peak_share=share(ours_s, **work),
        load_s=round(median(run["load_s"] for run in our_runs), 2),
        nats_apart=round(distance(our_runs[0]["log_p_true"], [true for true, _ in peer_runs[0][1]]), 3),
        **{f"ours_{other}_s": round(ours(model, other, clip)["score_s"], 3) for other in others},
    )
