"""Opens pages from disk in headless Chromium, which must log no error and fetch nothing."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def launch_chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "these tests require Chromium on the PATH: apt-get install chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser
        browser.close()


@contextlib.contextmanager
def open_page(browser, path, fragment="", **options):
    context = browser.new_context(viewport={"width": 1600, "height": 1000}, offline=True, **options)
    page, errors, page_url = context.new_page(), [], path.as_uri()
    page.set_default_timeout(20_000)
    page.on("console", lambda message: errors.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: errors.append(f"error: {error}"))
    page.on("dialog", lambda dialog: (errors.append("a dialog opened"), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url.startswith((page_url, "data:")) or errors.append(request.url),
    )
    page.goto(page_url + fragment)
    yield page
    context.close()
    assert errors == []
