"""The size of a report of 2,000 episodes, and the time that Chromium takes over it and over `awr review`.

The dataset is the demo over and over. Image features, which would take most of the time, come from a tiny
DINOv2.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from harness.binaries import execute
from harness.browser import browsing, report_address, reviewing, wait_for_video
from harness.demo import DEMO
from harness.results import Result
from peers.vlm import stand_in

EPISODES, CAMERA = 2000, "observation.images.front"
FILE = "chunk-000/file-000"


def repeat_demo(folder: Path) -> None:
    shutil.copytree(DEMO, folder)
    rows, listing = (
        pd.read_parquet(DEMO / f"data/{FILE}.parquet"),
        pd.read_parquet(DEMO / f"meta/episodes/{FILE}.parquet"),
    )
    rounds, all_rows, listings = -(-EPISODES // len(listing)), [], []
    for turn in range(rounds):
        first = turn * len(listing)
        all_rows.append(
            rows.assign(episode_index=rows.episode_index + first, index=rows["index"] + turn * len(rows))
        )
        listings.append(
            listing.assign(
                episode_index=listing.episode_index + first, **{f"videos/{CAMERA}/file_index": turn}
            )
        )
        shutil.copy(
            DEMO / f"videos/{CAMERA}/{FILE}.mp4", folder / f"videos/{CAMERA}/chunk-000/file-{turn:03}.mp4"
        )
    pd.concat(all_rows).query(f"episode_index < {EPISODES}").to_parquet(
        folder / f"data/{FILE}.parquet", index=False
    )
    pd.concat(listings)[:EPISODES].to_parquet(folder / f"meta/episodes/{FILE}.parquet", index=False)


def seconds(address: str) -> dict[str, float]:
    with browsing() as (page, faults):
        steps = {
            "open_s": lambda: page.goto(address),
            "sort_s": lambda: page.get_by_label("Order").select_option("By number"),
            "last_episode_s": lambda: page.click(f"#episode-{EPISODES - 1}"),
            "mark_s": lambda: (
                page.keyboard.press("f") or page.get_by_text(f"{EPISODES - 1} failed.").wait_for()
            ),
        }
        times = {}
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            wait_for_video(page)
            times[name] = round(time.perf_counter() - start, 2)
        assert page.locator(".episode").count() == EPISODES and not faults, faults
    return times


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        dataset, out = Path(scratch, "dataset"), Path(scratch, "run")
        repeat_demo(dataset)
        hub = {"HF_HUB_CACHE": str(stand_in.dinov2(Path(scratch, "hub"), small=True)), "HF_HUB_OFFLINE": "1"}
        with patch.dict(os.environ, hub):
            annotated = execute("awr", "annotate", dataset, "--out", out, "--model", "none")
            size = (out / "report.html").stat().st_size / 1e6
            figures = dict(page_mb=round(size, 1), annotate_s=round(annotated.seconds))
            yield {"case": "report", **figures, **seconds(report_address(out))}
            start = time.perf_counter()
            with reviewing(dataset, out) as address:
                yield {"case": "review", "start_s": round(time.perf_counter() - start), **seconds(address)}
