"""What the tests of the status page and of the alerts share: traffic, services and the page."""

import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

import traffic
from browser import launch
from harness import RIG, free_port, running

STATE = {action: {"alpha": 3, "beta": 5} for action in traffic.ACTIONS}
PLAYER = {"user-agent": "player/4.2"}
PHONE = {"width": 360, "height": 740}
RULES = {
    "fixed_*": {"policy": "fixed", "treatment": "fill"},
    "holdout": {"policy": "fixed", "treatment": "strip"},
    "thompson_*": {"policy": "learned", "treatment": "fill"},
    "strict": {"policy": "learned", "treatment": "reject"},
}


def request(variant, request_id="r-1", **more):
    body = {"request_id": request_id, "segment_id": "de", "policy_variant": variant}
    return json.dumps(body | more)


LOST, WHOLE = request("thompson_v2"), request("thompson_v2", posteriors=STATE)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=45_000)
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def upstream(stack):
    port = free_port()
    stack.enter_context(running([RIG, "upstream", f"--port={port}"], port))
    return port


@pytest.fixture
def watch(browser, stack):
    """Opens a sidecar's page. No script may fail, and nothing may come from elsewhere."""
    errors, foreign = [], []

    def open_page(sordino):
        origin = f"http://127.0.0.1:{sordino.admin}/"
        page = browser.new_page(viewport={"width": 1200, "height": 830})
        stack.callback(page.close)
        page.on("pageerror", errors.append)
        page.on("request", lambda it: it.url.startswith(origin) or foreign.append(it.url))
        page.on("console", lambda it: "Security Policy" in it.text and errors.append(it.text))
        page.goto(origin)
        expect(page.locator("#summary")).to_contain_text("serving")
        return page

    yield open_page
    assert errors == [] and foreign == []


@pytest.fixture
def steadily(stack, decide):
    """Keeps posting whatever its list holds, each `pause` seconds."""

    def start(sordino, bodies, pause=0.1, headers=PLAYER):
        done = threading.Event()

        def post():
            while not done.wait(pause):
                decide(sordino.port, bodies[:], headers)

        thread = threading.Thread(target=post)
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)
        return bodies

    return start


def screenshot(page, name):
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{directory}/{name}.png")


def screenshots(page, name):
    """At a laptop's width and a phone's, in neither of which anything may stick out."""
    laptop = page.viewport_size
    for size, suffix in [(PHONE, "phone"), (laptop, "laptop")]:
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        screenshot(page, f"{name}-{suffix}")


def reload(sordino, **changes):
    [path] = (it.removeprefix("--config=") for it in sordino.process.args if "--config=" in it)
    with open(path, "r+") as file:
        document = yaml.safe_load(file) | changes
        file.seek(0)
        json.dump(document, file)
        file.truncate()
    sordino.process.send_signal(signal.SIGHUP)


class Scripted(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.answer(self.rfile.read(int(self.headers["content-length"])))
        if status:
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted(stack):
    """Starts a service whose `answer` gives a body's status, or nothing to hang up."""

    def start(answer):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Scripted))
        server.answer = answer
        threading.Thread(target=server.serve_forever).start()
        stack.callback(server.shutdown)
        return server

    return start
