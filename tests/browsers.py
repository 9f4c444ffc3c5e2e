"""Real Chromium, driven through the W3C WebDriver protocol."""

import base64
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection

from hives import until

TAB, ENTER, ESCAPE, RIGHT = "\ue004", "\ue007", "\ue00c", "\ue014"
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--password-store=basic",
    "--hide-scrollbars",
]
_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
_FIND = """
const [selector, text] = arguments;
return [...document.querySelectorAll(selector)].find(
    (each) => each.checkVisibility() && !each.matches(":disabled") && each.textContent.includes(text));
"""


class DriverError(Exception):
    pass


@contextmanager
def chromium():
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            ports = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            browser = Browser(int(next(filter(None, ports))[1]))
            try:
                yield browser
            finally:
                browser.send("", method="DELETE")
        finally:
            driver.terminate()


class Browser:
    def __init__(self, port):
        self._port, self._session = port, "/session"
        flags = FLAGS + ["--no-sandbox"] * (os.geteuid() == 0)
        wanted = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }
        self._session += "/" + self.send("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def send(self, path, body=None, method="POST"):
        connection = HTTPConnection("127.0.0.1", self._port)
        connection.request(method, self._session + path, json.dumps(body or {}) if method == "POST" else None)
        with connection.getresponse() as response:
            value = json.load(response)["value"]
        if response.status != 200:
            raise DriverError(value["message"])
        return value

    def open(self, url):
        self.send("/url", {"url": url})

    def run(self, script, *arguments):
        return self.send("/execute/sync", {"script": script, "args": arguments})

    def find(self, selector, text=""):
        """Wait for an element that is shown and enabled, and holds that text."""
        try:
            return until(lambda: self.run(_FIND, selector, text))[_ELEMENT]
        except AssertionError:
            raise AssertionError(f"no {selector} with {text!r} in:\n{self.text()[:3000]}") from None

    def click(self, selector, text=""):
        def clicked():
            try:
                return self.send(f"/element/{self.find(selector, text)}/click") is None
            except DriverError as error:
                if "stale element" not in str(error):
                    raise

        until(clicked)

    def type(self, selector, keys):
        self.send(f"/element/{self.find(selector)}/value", {"text": keys})

    def press(self, keys):
        strokes = [{"type": stroke, "value": key} for key in keys for stroke in ("keyDown", "keyUp")]
        self.send("/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})

    def text(self):
        return self.run("return document.body.innerText")

    def count(self, selector):
        return self.run("return document.querySelectorAll(arguments[0]).length", selector)

    def errors(self):
        """What the console has complained of since the last call."""
        return [entry["message"] for entry in self.send("/se/log", {"type": "browser"})]

    def emulate(self, width=1280, height=800, scheme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.send("/goog/cdp/execute", {"cmd": "Emulation.setDeviceMetricsOverride", "params": screen})
        self.send("/goog/cdp/execute", {"cmd": "Emulation.setEmulatedMedia", "params": media})

    def screenshot(self):
        return base64.b64decode(self.send("/screenshot", method="GET"))
