"""The status page in headless Chromium, with live traffic."""

import json
import os

from playwright.sync_api import expect, sync_playwright

import traffic
from browser import launch
from harness import RIG, free_port, running

HOSTILE = "<script>document.title='owned'</script>"


def request(variant, request_id="r-1"):
    return json.dumps({"request_id": request_id, "segment_id": "de", "policy_variant": variant})


def test_the_page_follows_live_traffic_and_shows_a_callers_text_as_text(
    service, proxy, decide, stack
):
    collector = free_port()
    stack.enter_context(running([RIG, "upstream", f"--port={collector}"], collector))
    tracing = {
        "endpoint": f"http://127.0.0.1:{collector}",
        "headers": {"authorization": "hush"},
        "trace_url": "https://traces.example/{trace_id}",
    }
    sordino = proxy(service().port, tracing=tracing)
    origin = f"http://127.0.0.1:{sordino.admin}/"

    page = launch(stack.enter_context(sync_playwright())).new_page()
    page.set_default_timeout(30_000)
    expect.set_options(timeout=30_000)
    fetched, errors = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", errors.append)
    page.goto(origin)
    expect(page.locator("#variants")).to_contain_text("No decision request")

    bodies = list(traffic.bodies(600))
    decide(sordino.port, bodies + [request("thompson_v2", f"r-{n}") for n in range(600, 720)])
    fixed = sum('"fixed_v1"' in body for body in bodies)
    row = page.locator("#variants tr", has_text="fixed_v1")
    expect(row.locator("td").last).to_have_text(str(fixed))
    expect(row).to_contain_text("fixed, fill")
    expect(page.locator("#findings")).to_contain_text("Likely an outage")
    expect(page.locator("#health")).to_contain_text("Exporter: healthy")
    link = page.locator("#anomalies a").first
    assert link.get_attribute("href") == f"https://traces.example/{link.inner_text()}"

    backgrounds = set()
    for scheme in ["dark", "light"]:
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if directory := os.environ.get("SCREENSHOTS"):
            page.set_viewport_size({"width": 1200, "height": 830})
            page.screenshot(path=f"{directory}/status-{scheme}.png")
    assert len(backgrounds) == 2

    decide(sordino.port, [request(HOSTILE, "<img src=x onerror=alert(1)>")])
    expect(page.locator("#variants")).to_contain_text(HOSTILE)
    expect(page.locator("#anomalies")).to_contain_text("<img src=x")
    assert (page.title(), page.locator("main script, main img").count()) == ("sordino", 0)
    assert "authorization" in page.content() and "hush" not in page.content()
    assert errors == [] and all(url.startswith(origin) for url in fetched)

    sordino.process.terminate()
    expect(page.locator("#stale")).to_contain_text("not answering")
