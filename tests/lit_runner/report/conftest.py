import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture
def opened():
    """Opens a page in Chromium, and holds it to no error, no request and no sideways scroll."""
    if not (browser_path := shutil.which("chromium") or shutil.which("chromium-browser")):
        assert not os.environ.get("CI"), "CI has to install Chromium"
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path)

        def open_page(path):
            page, problems = browser.new_page(), []
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", problems.append)
            page.on(
                "request", lambda request: request.url.startswith(("data:", "file:")) or problems.append(request.url)
            )
            page.goto(Path(path).absolute().as_uri())
            for width in (360, 1300):
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert (problems, page.locator("script").count()) == ([], 0)
            return page

        yield open_page
        browser.close()
