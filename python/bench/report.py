"""The size of a report of 1,000 episodes, and the time that Chromium takes over it.

The dataset is the demo over and over. Scores come from a stand-in server, and image features, which would
take most of the time, from a tiny DINOv2.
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
from harness.browser import browsing, open_report, wait_for_frames
from harness.demo import DEMO
from harness.mock_server import serving
from harness.results import Result
from peers.vlm import stand_in

EPISODES, CAMERA = 1000, "observation.images.front"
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


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch, serving(lambda parts: -9 / len(parts)) as model:
        dataset, out = Path(scratch, "dataset"), Path(scratch, "run")
        repeat_demo(dataset)
        hub = {"HF_HUB_CACHE": str(stand_in.dinov2(Path(scratch, "hub"), small=True)), "HF_HUB_OFFLINE": "1"}
        with patch.dict(os.environ, hub):
            scoring = ["--model", model, "--prefixes", 2, "--max-frames", 2]
            annotated = execute("awr", "annotate", dataset, "--out", out, *scoring)

        with browsing() as (page, faults):
            start = time.perf_counter()
            open_report(page, out)
            opened = time.perf_counter()
            page.locator(".episode").last.scroll_into_view_if_needed()
            wait_for_frames(page, ".episode:last-child")
            scrolled = time.perf_counter()
            page.get_by_label("Order").select_option("By number")
            wait_for_frames(page, f"#episode-{EPISODES - 1}")
            seconds = dict(
                open_s=opened - start, to_end_s=scrolled - opened, sort_s=time.perf_counter() - scrolled
            )
            assert page.locator(".episode").count() == EPISODES and not faults, faults
        sizes = dict(page_mb=(out / "report.html").stat().st_size / 1e6, annotate_s=annotated.seconds)
        yield {"case": "report"} | {name: round(value, 2) for name, value in (seconds | sizes).items()}
