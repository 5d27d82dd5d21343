"""The report in Chromium, used as its reader would. Each case counts the things that went wrong."""

import base64
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image
from playwright.sync_api import Page

from harness.binaries import execute
from harness.browser import browsing, open_report, wait_for_frames
from harness.demo import DEMO
from harness.mock_server import serving
from harness.results import Result, parity

TASK = "</script><img src=x onerror=\"document.title='run'\"> <b>Put</b> it down &amp; <!--"
TRUTH = json.loads(DEMO.with_suffix(".truth.json").read_text())


def wrong_lists(page: Page) -> int:
    for episode in (7, 2):
        page.check(f"#episode-{episode} input")
    others = [episode for episode in range(len(TRUTH)) if episode not in (2, 7)]
    wrong = 0
    for form, wanted in enumerate(["--failed 2,7", "[2, 7]", str(others)]):
        page.get_by_label("Copy as").select_option(index=form)
        page.get_by_role("button", name="Copy").click()
        page.get_by_text("Copied").wait_for()
        wrong += page.evaluate("navigator.clipboard.readText()") != wanted
    return wrong


def wrong_moments(page: Page) -> int:
    """The image under the pointer must be of about that time, and most like that frame of the video."""
    frames = len(TRUTH[0]["progress"])
    with av.open(next(DEMO.glob("videos/*/*/*.mp4"))) as file:
        video = np.stack(
            [f.to_ndarray(format="rgb24") for _, f in zip(range(frames), file.decode(video=0), strict=False)]
        )
    page.locator("#episode-0").scroll_into_view_if_needed()
    wait_for_frames(page, "#episode-0")
    timeline, moment, errors = page.locator("#episode-0 .timeline"), page.locator("#episode-0 .moment"), []
    wanted = [round(share * (frames - 1)) for share in (0.01, 0.35, 0.7, 0.99)]
    for frame in wanted:
        timeline.hover(
            position={"x": frame / (frames - 1) * timeline.evaluate("e => e.clientWidth"), "y": 90}
        )
        shown = int(moment.get_attribute("data-frame") or -9)
        png = base64.b64decode(moment.evaluate("canvas => canvas.toDataURL()").split(",")[1])
        image = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), float)
        distances = [np.abs(image - video[shown if other == frame else other]).mean() for other in wanted]
        errors.append(abs(shown - frame) > 2 or wanted[np.argmin(distances)] != frame)
    return sum(errors)


def run() -> Iterator[Result]:
    with (
        tempfile.TemporaryDirectory() as out,
        serving(lambda parts: -9 / len(parts)) as model,
        browsing() as (page, faults),
    ):
        scoring = ["--model", model, "--task", TASK, "--prefixes", 3, "--max-frames", 3]
        execute("awr", "run", DEMO, "--out", out, *scoring, "--policy", "compact", "--steps", 20)
        execute("awr", "eval", DEMO, "--out", out, "--experiments", "clock")
        open_report(page, Path(out))
        headings = ["Signal check failed", "Episodes", "Weights", "Training", "Evaluation"]
        yield parity("report-sections", page.locator("h2").all_text_contents() != headings, 0)
        as_markup = page.locator("img, b").count() + (page.locator(".task").first.text_content() != TASK)
        yield parity("report-task-stays-text", as_markup + (page.title() == "run"), 0)
        yield parity("report-moments", wrong_moments(page), 0)
        yield parity("report-lists", wrong_lists(page), 0)
        yield parity("report-errors-and-requests", len(faults), 0, faults=faults)
