"""`awr review` and `report.html` in Chromium, used as an owner would. Each case counts what went wrong."""

import base64
import io
import json
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import av
import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import Page, expect

from harness.binaries import ROOT, execute
from harness.browser import browsing, report_address, reviewing, wait_for_video
from harness.mock_server import serving
from harness.results import Result, parity

DATASET, CAMERAS, EPISODES = ROOT / "tests/data/two-cameras", ["front", "wrist"], 9
TASK = "</script><img src=x onerror=\"document.title='run'\"> <i>Put</i> it down &amp; <!--"
FRAMES = int(pd.read_parquet(DATASET / "meta/episodes").length[0])
SCHEMES: list[Literal["light", "dark"]] = ["light", "dark"]
# WCAG's contrast ratio of each kind of text with the page.
CONTRASTS = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .reduce((sum, it, i) => sum + ((it / 255 + 0.055) / 1.055) ** 2.4 * [0.2126, 0.7152, 0.0722][i], 0.05);
  const paper = light(getComputedStyle(document.body).backgroundColor);
  const inks = [...document.querySelectorAll("p, b, a, .faint")]
    .map((it) => light(getComputedStyle(it).color));
  return inks.map((ink) => Math.max(ink / paper, paper / ink));
}"""


def current(page: Page) -> int:
    return int(page.locator("#viewer h3").inner_text().split()[1])


def press(page: Page, key: str, then: str) -> None:
    page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text(then)


def wrong_moments(page: Page, cameras: list[str]) -> int:
    """Each camera's image must be of the time that was clicked, and stay when the pointer leaves."""
    page.click("#episode-0")
    wanted, wrong = [round(share * (FRAMES - 1)) for share in (0.02, 0.35, 0.7, 0.98)], 0
    timeline = page.locator(".timeline")
    for number, camera in enumerate(cameras):
        with av.open(next(DATASET.glob(f"videos/*.{camera}/*/*.mp4"))) as file:
            decoded = zip(range(FRAMES), file.decode(video=0), strict=False)
            video = [frame.to_ndarray(format="rgb24") for _, frame in decoded]
        screen = page.locator(".screen").nth(number)
        for frame in wanted:
            timeline.click(
                position={"x": frame / (FRAMES - 1) * timeline.evaluate("e => e.clientWidth"), "y": 30}
            )
            page.mouse.move(0, 0)
            near = "([canvas, frame]) => Math.abs(canvas.dataset.frame - frame) <= 2"
            page.wait_for_function(near, arg=[screen.element_handle(), frame])
            png = base64.b64decode(screen.evaluate("canvas => canvas.toDataURL()").split(",")[1])
            image = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), float)
            shown = int(screen.get_attribute("data-frame") or -9)
            distances = [np.abs(image - video[shown if other == frame else other]).mean() for other in wanted]
            wrong += wanted[np.argmin(distances)] != frame
    page.keyboard.press("Space")
    expect(page.locator(".screen").last).to_have_attribute("data-frame", str(FRAMES - 1))
    page.get_by_role("button", name="Play").wait_for()
    page.keyboard.press("Space")
    page.wait_for_function("() => +document.querySelector('.screen').dataset.frame < 30")
    return wrong


def mark_two(page: Page) -> dict[int, bool]:
    """A third mark is undone, and the page is loaded again."""
    page.locator(".episode").first.click()
    marks = {}
    for key, word in [("f", "failed"), ("S", "succeeded"), ("f", "failed")]:
        marks[episode := current(page)] = word == "failed"
        press(page, key, f"episode {episode} {word}")
    press(page, "u", "Undone")
    assert current(page) == marks.popitem()[0]
    page.get_by_label("Order").select_option("By number")
    page.reload()
    expect(page.locator(".episode", has_text="✓")).to_have_count(2)
    return marks


def labels(out: Path) -> dict[int, bool]:
    stored = json.loads((out / "labels.json").read_text())["episodes"].values()
    return {label["episode_index"]: label["failed"] for label in stored}


def layouts(page: Page, name: str) -> Iterator[Result]:
    for width in (400, 1180):
        for scheme in SCHEMES:
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            page.locator(".episode").last.click()
            wait_for_video(page)
            for seen in [*page.locator(".screen").all(), *page.locator(".actions button").all()]:
                expect(seen).to_be_in_viewport(ratio=1)
            overflows = page.evaluate("document.documentElement.scrollWidth") > width
            is_small = page.locator(".screen").first.evaluate("e => e.clientHeight") < 200
            yield parity(
                f"{name}-{width}-{scheme}", overflows + is_small + (min(page.evaluate(CONTRASTS)) < 4.5), 0
            )


def common(page: Page, name: str, cameras: list[str]) -> Iterator[Result]:
    wait_for_video(page)
    headings = ["Summary", "Episodes", "Weights", "Training", "Signal check", "Evaluation"]
    yield parity(f"{name}-sections", page.locator("h2").all_text_contents() != headings, 0)
    as_markup = page.locator("img[src=x], .task *").count() + (page.locator(".task").text_content() != TASK)
    yield parity(f"{name}-task-stays-text", as_markup + (page.title() == "run"), 0)
    yield parity(f"{name}-moments", wrong_moments(page, cameras), 0)
    yield from layouts(page, name)


def run() -> Iterator[Result]:
    with (
        tempfile.TemporaryDirectory() as name,
        serving(lambda parts: -9 / len(parts)) as model,
        browsing() as (page, faults),
    ):
        out = Path(name)
        scoring = ["--model", model, "--task", TASK, "--prefixes", 3, "--max-frames", 3]
        execute(
            "awr", "run", DATASET, "--out", out, *scoring, "--episodes", f"0-{EPISODES - 1}", "--steps", 5
        )
        execute("awr", "eval", DATASET, "--out", out, "--experiments", "clock")
        page.goto(report_address(out))
        yield from common(page, "report", CAMERAS[:1])
        marks = mark_two(page)
        page.get_by_label("Copy the command").click()
        page.get_by_text("Copied").wait_for()
        execute(*shlex.split(page.evaluate("navigator.clipboard.readText()")))
        yield parity("report-command-labels-only-the-marked", labels(out) != marks, 0)

        (out / "labels.json").unlink()
        with reviewing(DATASET, out) as address:
            page.goto(address)
            yield from common(page, "review", CAMERAS)
            yield parity("review-saves-marks", mark_two(page) != labels(out), 0)
            wait_for_video(page)
            page.wait_for_load_state("networkidle")
            yield parity("errors-and-requests", len(faults), 0, faults=faults)
        page.locator(".episode").last.click()
        press(page, "f", "Not saved")
