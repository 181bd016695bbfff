"""A report in real Chromium, without a network."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

NO_NETWORK = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]


@contextmanager
def opened(report, width=1200):
    """Fails at any console message, error, dialog or request."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    complaints = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=NO_NETWORK) as app:
        page = app.new_page(viewport={"width": width, "height": 900}, offline=True)
        page.set_default_timeout(30_000)
        for event in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event, lambda what: complaints.append(what))
        page.on("request", lambda asked: asked.url == report.as_uri() or complaints.append(asked.url))
        page.goto(report.as_uri())
        yield page
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert complaints == []


def marks_under(page, kind):
    """Chooses the filter, and gives each visible row's marks, such as ✗✓."""
    page.get_by_label(kind).check()
    for more in page.locator("details:not([open]) summary:visible").all():
        more.click()
    script = "cards => cards.map(card => [...card.querySelectorAll('.mark')].map(b => b.textContent[0]).join(''))"
    return page.locator(".card:visible").evaluate_all(script)
