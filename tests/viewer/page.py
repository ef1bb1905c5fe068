"""The page in a browser, and a server for it."""

import contextlib
import json
import threading

from selenium.webdriver import ActionChains

from lmdbvid.viewer.server import Server
from tools.support.commands import until

MARKUP = "<img src=x onerror=\"document.title='owned'\">"


@contextlib.contextmanager
def viewing(pack):
    """The page's URL."""
    with Server(pack, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.url
        finally:
            server.shutdown()


def finished(query, *positional, where=(), **arguments):
    """The last answer. Like the page, it asks until all rows are scanned."""
    while True:
        answer = query(*positional, where=json.dumps(where), **arguments)
        if answer["scanned"] == answer["total"]:
            return answer


class Page:
    """It finds an element and uses it in one script, since the page may replace it at any time."""

    def __init__(self, browser):
        self.browser, self.open, self.run = browser, browser.get, browser.execute_script

    def texts(self, selector):
        """Of the elements that are not hidden."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter(e => !e.closest('[hidden], dialog:not([open]), [aria-busy=true]'))
            .map(e => e.textContent)"""
        return self.run(script, selector)

    def expect(self, selector, texts):
        with contextlib.suppress(AssertionError):  # the next line says more
            until(lambda: self.texts(selector) == texts)
        assert self.texts(selector) == texts, self.texts(selector)

    def bars(self, title, counts):
        self.expect(
            f"[data-title='{title}'] .bar span", [str(part) for bar in counts.items() for part in bar]
        )

    def click(self, selector, text=""):
        script = """const found = [...document.querySelectorAll(arguments[0])].find(e =>
            e.textContent.includes(arguments[1]) && !e.closest(':disabled, [hidden], [aria-busy=true]'));
            found?.click();
            return Boolean(found)"""
        until(lambda: self.run(script, selector, text))

    def choose(self, select, text):
        script = """const select = document.getElementById(arguments[0]);
            const option = [...select.options].find(option => option.text === arguments[1]);
            if (option) { select.value = option.value; select.dispatchEvent(new Event('change')); }
            return Boolean(option)"""
        until(lambda: self.run(script, select, text))

    def type(self, selector, text):
        field = self.browser.find_element("css selector", selector)
        self.run("arguments[0].focus(); arguments[0].select()", field)
        field.send_keys(text)

    def point_at(self, selector):
        """With the mouse, which moves the focus as `click` does not. The caller performs a click."""
        until(lambda: self.texts(selector))
        return ActionChains(self.browser).move_to_element(self.browser.find_element("css selector", selector))

    def press(self, keys):
        self.browser.switch_to.active_element.send_keys(keys)

    @property
    def query(self):
        return self.browser.current_url.partition("?")[2]
