"""Opens a page as a file in Chromium and in Firefox. A test file imports `browser` and `visit`."""

import base64
import shutil
from contextlib import suppress

import pytest
from selenium import webdriver
from selenium.common.exceptions import TimeoutException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

HANG_SECONDS = 60
"""Far more than any step needs, so that a busy machine fails no test."""

BROWSERS = {
    "chromium": (webdriver.Chrome, webdriver.ChromeOptions, webdriver.ChromeService),
    "firefox": (webdriver.Firefox, webdriver.FirefoxOptions, webdriver.FirefoxService),
}
PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}


def start(name):
    """A headless browser. Both of its programs are named, so Selenium downloads nothing."""
    program, server = map(shutil.which, PROGRAMS[name])
    if not (program and server):
        pytest.skip(f"{' or '.join(PROGRAMS[name])} is not on the PATH; see .ci/install-{name}")
    driver, options, service = BROWSERS[name]
    options = options()
    options.binary_location, options.enable_bidi = program, True
    options.add_argument("--headless")
    if name == "chromium":
        options.add_argument("--no-sandbox")  # It does not start as root otherwise.
        options.add_argument("--disable-gpu")
        options.add_argument("--disable-features=SpareRendererForSitePerProcess")
    else:
        options.set_preference("dom.ipc.processPrelaunch.enabled", False)
    return driver(options=options, service=service(server))


class Page:
    """The browser's one tab. Selectors are CSS, and find only what a reader can see."""

    def __init__(self, driver):
        self.driver, self.complaints, self.visits = driver, [], 0
        driver.script.add_javascript_error_handler(lambda entry: self.complaints.append(entry.text))

    def open(self, path, fragment="", width=1200):
        # With a new query the page loads afresh, and the browser starts no process for it.
        self.visits += 1
        viewport = {"width": width, "height": 900}
        tab = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=tab, viewport=viewport)
        self.driver.get(f"{path.as_uri()}?{self.visits}{fragment}")
        self.settle()
        return self

    def reload(self):
        self.driver.refresh()
        self.settle()

    def value(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def settle(self):
        """Wait for the page: Firefox's driver can return before it has loaded."""
        loaded = "document.readyState === 'complete' && location.search === arguments[0]"
        self.expect(
            f"{loaded} && !document.querySelector('[aria-busy=true]')", True, f"?{self.visits}"
        )

    def expect(self, expression, wanted, *arguments):
        """Wait until the JavaScript `expression` has the value `wanted`."""
        seen = None

        def is_over(_):
            nonlocal seen
            seen = self.value(expression, *arguments)
            return seen == wanted or self.complaints

        with suppress(TimeoutException):
            WebDriverWait(self.driver, HANG_SECONDS, poll_frequency=0.2).until(is_over)
        assert self.complaints == []
        assert seen == wanted

    def texts(self, selector):
        return self.value(f"{_SEEN}.map({_TEXT})", selector)

    def shows(self, selector, texts):
        """Wait until the elements of `selector` have exactly these `texts`."""
        self.expect(f"{_SEEN}.map({_TEXT})", texts, selector)

    def click(self, selector, text=""):
        """Click the first element of `selector` that holds `text`."""
        found = f"{_SEEN}.find(node => node.textContent.includes(arguments[1]))"
        self.expect(f"Boolean({found})", True, selector, text)
        node = self.value(found, selector, text)
        self.driver.execute_async_script(_SCROLL, node)
        node.click()

    def search(self, text):
        box = self.driver.find_element(By.CSS_SELECTOR, "[type=search]")
        self.driver.execute_async_script(_SCROLL, box)
        box.send_keys(webdriver.Keys.CONTROL, "a")
        box.send_keys(text or webdriver.Keys.BACKSPACE)
        self.settle()

    def pdf(self):
        return base64.b64decode(self.driver.print_page())


_SEEN = "[...document.querySelectorAll(arguments[0])].filter(node => node.checkVisibility())"
_TEXT = "node => node.textContent.toWellFormed()"
_SCROLL = """
    arguments[0].scrollIntoView({block: 'center'});
    requestAnimationFrame(() => requestAnimationFrame(arguments[1]));
"""


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with start(request.param) as driver:
        yield Page(driver)


@pytest.fixture
def visit(browser):
    """Opens a page. It must raise no error, and ask for no other file."""
    browser.complaints.clear()
    yield browser.open
    assert browser.value("performance.getEntriesByType('resource').map(e => e.name)") == []
    assert browser.complaints == []
