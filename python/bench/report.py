"""The size of a report of 1,000 episodes, and the time that Chromium takes over it.

The dataset is the demo over and over. Scores come from a stand-in server, and image features, which would
take most of the time, are computed for one round of the demo and linked for the others.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from harness.binaries import execute
from harness.browser import browsing, open_report, wait_for_frames
from harness.demo import DEMO
from harness.mock_server import serving
from harness.results import Result

EPISODES, CAMERA = 1000, "observation.images.front"
FILE = "chunk-000/file-000"


def repeat_demo(folder: Path) -> int:
    """Returns the episodes in one round."""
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
    return len(listing)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch, serving(lambda parts: -9 / len(parts)) as model:
        dataset, out = Path(scratch, "dataset"), Path(scratch, "run")
        count = repeat_demo(dataset)
        annotate = ["annotate", dataset, "--out", out, "--model", model, "--prefixes", 2, "--max-frames", 2]
        execute("awr", *annotate, "--episodes", f"0-{count - 1}")
        features = sorted(out.glob("features/*/*/*.f32"))
        for episode in range(count, EPISODES):
            features[0].with_name(f"{CAMERA}-{episode:06}.f32").hardlink_to(features[episode % count])
        annotated = execute("awr", *annotate)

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
