"""How far the faster precisions move scores and actions from f32's. The default, `mixed`, has bounds.

Scores are SmolVLM2-500M's, in nats on average. Actions are those of a tiny SmolVLA, trained here, on every
frame of an episode that it has not seen, as the largest share of a joint's range.

AWR_CLIPS may name videos to score, apart by colons, and AWR_DATASET a dataset; the default is the demo.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from sim.runs import serving

from checks.harness import DEMO, Result, execute, parity
from checks.vlm.clips import TASK, VIDEO
from checks.vlm.smolvlm import LARGE

FASTER = ["mixed", "int16", "bf16", "int8"]


def scores(precision: str) -> np.ndarray:
    options = ["--task", TASK, "--model", LARGE, "--precision", precision, "--json"]
    clips = os.environ.get("AWR_CLIPS", str(VIDEO)).split(":")
    return np.concatenate(
        [json.loads(execute("awr", "score", clip, *options).stdout)["log_p_true"] for clip in clips]
    )


def actions(folder: Path) -> dict[str, np.ndarray]:
    """By precision, in ranges of each joint."""
    dataset = os.environ.get("AWR_DATASET", DEMO)
    cameras = json.loads(execute("read_dataset", dataset, "dump", folder).stdout)["cameras"]
    rows = json.loads((folder / "rows.json").read_text())
    unseen = [i for i, row in enumerate(rows) if row["episode_index"] == rows[-1]["episode_index"]]
    seen = f"0-{rows[unseen[0] - 1]['episode_index']}"
    options = ["--config", "demo", "--arms", "bc", "--episodes", seen, "--out", folder / "run"]
    execute("awr", "train", dataset, *options)
    # A joint that never moves has no range to speak of.
    ranges = np.ptp([row["action"] for row in rows], axis=0)
    moving = ranges > 0.01 * np.median(ranges)

    def chunks(precision: str) -> np.ndarray:
        with serving(folder / "run/policies/bc", "--precision", precision) as address:
            client = WebsocketClientPolicy(address)
            shapes = client.get_server_metadata()["inputs"]
            videos = {key: np.memmap(folder / key, mode="r").reshape(-1, *shapes[key]) for key in cameras}
            asked = [
                {key: np.array(video[i]) for key, video in videos.items()}
                | {"observation.state": rows[i]["observation.state"], "prompt": rows[i]["task"]}
                for i in unseen
            ]
            # Every connection draws the same noise.
            return np.array([client.infer(one)["actions"] for one in asked])[..., moving] / ranges[moving]

    return {precision: chunks(precision) for precision in ["f32", *FASTER]}


def judged(kind: str, precision: str, moved: float, bound: float, **more: object) -> Result:
    case = f"precision-{kind}-{precision}"
    return (
        parity(case, moved, bound, **more) if precision == "mixed" else dict(case=case, moved=moved, **more)
    )


def run() -> Iterator[Result]:
    exact = scores("f32")
    for precision in FASTER:
        moved = np.abs(scores(precision) - exact)
        yield judged("scores", precision, moved.mean(), 0.05, largest=moved.max(), scores=len(exact))

    with tempfile.TemporaryDirectory() as folder:
        chunks = actions(Path(folder))
    for precision in FASTER:
        moved = np.abs(chunks[precision] - chunks["f32"])
        yield judged(
            "actions",
            precision,
            moved.max(),
            0.01,
            mean=moved.mean(),
            over=int((moved > 0.01).sum()),
            values=moved.size,
        )
