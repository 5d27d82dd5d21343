"""The report and `awr review` in the Chromium on PATH."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from harness.binaries import binary


@contextmanager
def browsing() -> Iterator[tuple[Page, list[str]]]:
    """A page, and a list that gathers its errors and whatever it asks of any other machine."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        raise SystemExit("this check needs Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        clipboard = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(viewport={"width": 1180, "height": 800}, permissions=clipboard)
        faults: list[str] = []
        ours = ("file:", "data:", "http://127.0.0.1:")
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: faults.extend([request.url] * (not request.url.startswith(ours))))
        yield page, faults
        browser.close()


@contextmanager
def reviewing(dataset: Path, out: Path) -> Iterator[str]:
    """The address of an `awr review` that lasts as long as the block."""
    command = [str(binary()), "review", str(dataset), "--out", str(out)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def report_address(folder: Path) -> str:
    return (folder / "report.html").resolve().as_uri()


def wait_for_video(page: Page) -> None:
    page.wait_for_function(
        "() => document.querySelector('.screen') && !document.querySelector('.screen:not([data-frame])')"
    )
