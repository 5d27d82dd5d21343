"""A report in the Chromium on PATH, with no network."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright


@contextmanager
def browsing() -> Iterator[tuple[Page, list[str]]]:
    """A page, and a list that gathers its errors and whatever it asks of the network."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        raise SystemExit("this check needs Chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        clipboard = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(viewport={"width": 1180, "height": 800}, offline=True, permissions=clipboard)
        faults: list[str] = []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: faults.extend([request.url] * request.url.startswith("http")))
        yield page, faults
        browser.close()


def wait_for_frames(page: Page, row: str) -> None:
    page.locator(f"{row} .moment[data-frame]").first.wait_for()


def open_report(page: Page, folder: Path) -> None:
    page.goto((folder / "report.html").resolve().as_uri())
    wait_for_frames(page, ".episode")
