"""Opens reports in the system's Chromium, and checks that they keep quiet and to themselves."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from pathlib import Path

import pytest


def report_data(path: Path) -> dict:
    """What the page's scripts are given."""
    pattern = r'<script type="application/json" id="report-data">(.*?)</script>'
    return json.loads(re.search(pattern, path.read_text(encoding="utf-8"), re.DOTALL)[1])


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


@contextlib.contextmanager
def opened(browser, path: Path, width: int = 1280, **options):
    """Fails at the end if the page logged anything, raised, or asked for anything but itself."""
    with browser.new_context(viewport={"width": width, "height": 900}, **options) as context:
        context.set_default_timeout(120_000)
        page, complaints, requests = context.new_page(), [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert complaints == []
        assert requests == [path.as_uri()]


def figures(page, section: str) -> dict[str, str]:
    """A section's large numbers by their labels, without the small print."""
    pairs = page.locator(f"#{section} .figures > div").evaluate_all(
        "all => all.map(one => [one.firstChild.textContent, one.lastChild.firstChild.textContent])"
    )
    return dict(pairs)


def table(page, section: str, index: int = 0) -> list[dict[str, str]]:
    """The rows that a table shows, with each cell's first text."""
    head, *rows = (
        page.locator(f"#{section} table")
        .nth(index)
        .evaluate(
            "table => [...table.rows].map(row =>"
            " [...row.cells].map(cell => cell.firstChild?.textContent ?? ''))"
        )
    )
    return [dict(zip(head, row, strict=True)) for row in rows]
