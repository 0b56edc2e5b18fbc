"""Fixtures for tests of the pages, in the Chromium on PATH. Import both, and mark the test slow."""

import shutil

import pytest

PHONE = {"width": 360, "height": 740}
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
)


@pytest.fixture(scope="module")
def browser():
    """Playwright's event loop runs on this thread meanwhile, so `asyncio.run` cannot."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_FLAGS) as launched,
    ):
        yield launched


@pytest.fixture
def page(browser):
    """The test fails if a script throws, opens a dialog or breaks the content security policy."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        yield opened
    assert not faults


def scrolls_sideways(page):
    return page.locator("html").evaluate("html => html.scrollWidth > html.clientWidth")
