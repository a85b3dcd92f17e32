"""The status page in headless Chromium, with live traffic: one test for each task of the on-call."""

import socket
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import HTTP, RIG, eventually, free_port, running
from on_call import LOST, PHONE, RULES, STATE, WHOLE, reload, request, screenshot, screenshots

HOSTILE = "<script>document.title='owned'</script>"


def worst(page):
    return page.locator("#findings .notice").first


def test_it_links_to_traces_hides_secrets_and_shows_a_callers_text_as_text(
    upstream, proxy, decide, watch
):
    tracing = {
        "endpoint": f"http://127.0.0.1:{upstream}",
        "headers": {"authorization": "hush"},
        "trace_url": "https://traces.example/{trace_id}",
    }
    sordino = proxy(upstream, tracing=tracing)
    page = watch(sordino)
    expect(page.locator("#variants")).to_contain_text("No decision request")
    hostile = request(HOSTILE, "<img src=x onerror=alert(1)>")
    decide(sordino.port, [hostile] * 100 + [request("__proto__")], {"user-agent": "<img src=y>"})
    expect(worst(page)).to_contain_text(HOSTILE)
    expect(worst(page)).to_contain_text("<img src=y>")
    expect(page.locator("#anomalies")).to_contain_text("<img src=x")
    expect(page.locator("#health")).to_contain_text("Exporter: healthy")
    link = page.locator("#anomalies a").first
    assert link.get_attribute("href") == f"https://traces.example/{link.inner_text()}"
    assert HOSTILE in page.title() and page.locator("main script, main img").count() == 0
    assert "authorization" in page.content() and "hush" not in page.content()

    backgrounds = set()
    for scheme in ["dark", "light"]:
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_observing_says_what_enforcing_would_do_and_never_becomes_a_saving(
    upstream, proxy, decide, watch
):
    sordino = proxy(upstream, mode="observe", decision={"variants": RULES})
    page = watch(sordino)
    stripped = request("holdout", posteriors=STATE)
    mix = [request("fixed_v1")] * 7 + [stripped] * 2 + [request("strict")] * 5 + [request("new")]
    decide(sordino.port, mix)
    decide(sordino.port, [request("fixed_v1")], {"content-digest": "sha-256=:AA==:"})
    effects = page.locator("#effects")
    expect(effects).to_contain_text("would do to 16 observed requests")
    for text in ["7 warnings would be avoided", "4 warnings would remain"]:
        expect(effects).to_contain_text(text)
    for text in ["9 bodies would be edited", "5 requests would be rejected"]:
        expect(effects).to_contain_text(text)

    reload(sordino, mode="enforce")
    expect(effects).to_contain_text("What enforcing did to 0 requests0 warnings avoided")


def test_an_outage_has_live_figures_its_callers_a_start_and_an_end(
    upstream, proxy, watch, steadily
):
    sordino = proxy(upstream, {"K8S_POD_NAME": "ads-1"})
    page = watch(sordino)
    steadily(sordino, [request("fixed_v1")] * 12 + [request("holdout")], headers={})
    bodies = steadily(sordino, [WHOLE] * 5)
    expect(worst(page)).to_contain_text("Nothing is wrong now")
    screenshots(page, "healthy")
    bodies[:] = [LOST] * 5
    expect(worst(page)).to_contain_text("Posteriors are missing in thompson_v2")
    for text in ["Since ", "Callers: player/4.2", "Check the store"]:
        expect(worst(page)).to_contain_text(text)
    expect(page.locator("#chart polyline.anomalies")).to_be_attached()
    expect(page).to_have_title("🔴 Posteriors are missing in thompson_v2 · ads-1")
    screenshot(page, "status")

    bodies[:] = [LOST, WHOLE, LOST, WHOLE, LOST]
    expect(worst(page)).to_contain_text("60% in the last 10 s")
    bodies[:] = [WHOLE] * 5
    expect(worst(page)).to_contain_text("Nothing is wrong now")
    for text in ["were missing in thompson_v2", "From ", "recovered", "player/4.2"]:
        expect(page.locator("#ended")).to_contain_text(text)
    expect(page.locator("#ended .notice")).to_have_count(1)
    expect(page.locator("main")).not_to_contain_text("What to do")
    expect(page).to_have_title("ads-1 · sordino")
    screenshots(page, "recovered")


def test_a_slow_outage_under_reject_is_a_finding_that_ends_when_its_callers_move(
    upstream, proxy, watch, steadily
):
    sordino = proxy(upstream, decision={"variants": RULES})
    page = watch(sordino)
    bodies = steadily(sordino, [request("strict")], pause=1 / 8)
    expect(worst(page)).to_contain_text("missing in strict, and callers are being refused")
    expect(worst(page)).to_have_class("notice bad")
    expect(worst(page)).not_to_contain_text("deciding without it")
    bodies[:] = [request("fixed_v1")]
    expect(page.locator("#ended")).to_contain_text("Whether it recovered is not known")
    expect(page.locator("#ended")).not_to_contain_text("Ended")


def test_a_service_that_answers_500_is_failing_until_it_recovers(proxy, watch, steadily, scripted):
    server = scripted(lambda _: 500)
    sordino = proxy(server.server_port)
    page = watch(sordino)
    steadily(sordino, [request("fixed_v1")])
    expect(worst(page)).to_contain_text("The service is failing")
    expect(worst(page)).to_contain_text("Read its own log")
    server.answer = lambda _: 200
    expect(page.locator("#ended")).to_contain_text("the service was failing")


def test_suspended_edits_are_told_with_their_evidence_and_so_is_their_return(proxy, watch, decide):
    port = free_port()
    service = ["node", Path(__file__).with_name("retiring.mjs"), str(port)]
    with running(service, port, env={"RETIRED": "pod_3"}):
        sordino = proxy(port)
        page = watch(sordino)
        decide(sordino.port, [request("fixed_v1")] * 3)
        expect(worst(page)).to_contain_text("The service refuses some edits of fixed_v1")
        decide(sordino.port, [request("fixed_v1")] * 80)
        evidence = "edited requests were refused with 400"
        for text in ["Edits are suspended for fixed_v1", "Since", evidence, "sordino replay"]:
            expect(worst(page)).to_contain_text(text)
        expect(page.locator("#findings .notice")).to_have_count(1)
        screenshots(page, "suspended")
    eventually("the service is down", lambda: sordino.metric("upstream_up") == 0)
    with running(service, port, env={"RETIRED": "none"}):
        eventually("the service is up", lambda: sordino.metric("upstream_up"))
        decide(sordino.port, [request("fixed_v1")] * 20)
        for text in ["edits were suspended for fixed_v1", "From ", "Edits have since resumed"]:
            expect(page.locator("#ended")).to_contain_text(text)
        expect(worst(page)).to_contain_text("Nothing is wrong now")
        screenshots(page, "resumed")


def test_a_verification_shows_its_progress_and_its_result(upstream, proxy, watch, decide):
    sordino = proxy(upstream, mode="verify")
    page = watch(sordino)
    decide(sordino.port, [request("fixed_v1")] * 120)
    expect(page.locator("#verification")).to_contain_text("120 of 400 requests")
    expect(worst(page)).to_contain_text("Nothing is wrong now")
    screenshots(page, "verifying")
    decide(sordino.port, [request("fixed_v1")] * 400)
    expect(page.locator("#verification")).to_contain_text("did not differ in failures")


def test_a_missing_field_is_named_with_its_caller(upstream, proxy, watch, decide):
    sordino = proxy(upstream, decision={"required": ["device"]})
    page = watch(sordino)
    decide(sordino.port, [request("fixed_v1")] * 100, {"user-agent": "ios/9"})
    for text in ["A required field is missing in fixed_v1", "Fields: device", "Callers: ios/9"]:
        expect(worst(page)).to_contain_text(text)
    expect(page.locator("#anomalies tbody tr").first).to_contain_text("lacks device")
    screenshots(page, "missing-field")


def test_a_candidate_without_a_posterior_is_counted(upstream, proxy, watch, decide):
    sordino = proxy(upstream, decision={"actions": None, "fields": {"candidates": "candidates"}})
    page = watch(sordino)
    decide(sordino.port, [request("thompson_v1", candidates=["a", "b"], posteriors={"a": {}})])
    expect(page.locator("#anomalies")).to_contain_text("lacks 1 of its 2 candidates")
    expect(worst(page)).to_contain_text("1 request had partial_posteriors")
    expect(page.locator("main")).not_to_contain_text("lacks _other")


def test_a_service_that_is_down_is_told_with_no_request_and_ends_when_it_is_back(proxy, watch):
    port = free_port()
    service = [RIG, "upstream", f"--port={port}"]
    with running(service, port):
        page = watch(proxy(port))
    expect(worst(page)).to_contain_text("The service is down")
    expect(worst(page)).to_contain_text(f"127.0.0.1:{port}")
    screenshots(page, "down")
    page.wait_for_timeout(1500)
    with running(service, port):
        expect(page.locator("#ended")).to_contain_text("the service was down")


def test_a_service_that_hangs_is_failing(proxy, watch, stack):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    sordino = proxy(silent.getsockname()[1], shutdown={"timeout": "0s"})
    page = watch(sordino)
    for _ in range(5):
        caller = stack.enter_context(socket.create_connection(("127.0.0.1", sordino.port)))
        caller.sendall(b"POST /v1/decide HTTP/1.1\r\nhost: t\r\ncontent-length: 2\r\n\r\n{}")
    expect(worst(page)).to_contain_text("takes requests and answers none")
    expect(worst(page)).to_contain_text("5 of 5 requests got no answer")
    expect(page.locator("#health")).to_contain_text("Upstream: failing")


def test_it_says_when_nothing_is_judged_a_reload_failed_and_sordino_has_stopped(
    scripted, proxy, watch
):
    sordino = proxy(scripted(lambda _: 200).server_port)
    page = watch(sordino)
    reload(sordino, mode="enforced")
    expect(worst(page)).to_contain_text("is still in force")
    expect(worst(page)).to_contain_text("did you mean `enforce`?")
    for _ in range(25):
        HTTP.post(f"http://127.0.0.1:{sordino.port}/v2/decide", content=LOST)
    expect(worst(page)).to_contain_text("judging nothing")
    expect(worst(page)).to_contain_text("/v2/decide")

    expect(page.locator("#stale")).to_be_hidden()
    sordino.process.terminate()
    expect(page.locator("#stale")).to_contain_text(" s ago")
    expect(page.locator("#stale")).to_contain_text("kubectl get pod")
    expect(page.locator("#summary")).to_contain_text("not answering")
    expect(page.locator("#summary")).not_to_contain_text("serving")


@pytest.mark.parametrize("cap", [128, 32], ids=["labelled", "past the cap"])
def test_of_100_variants_the_one_with_anomalies_comes_first_and_is_named(
    upstream, proxy, decide, watch, cap
):
    sordino = proxy(upstream, metrics={"max_variants": cap})
    page = watch(sordino)
    healthy = [request(f"thompson_{number}", posteriors=STATE) for number in range(100)]
    decide(sordino.port, healthy * 5 + [request("thompson_broken")] * 2)
    first = page.locator("#variants tbody tr").first
    expect(first).to_contain_text("thompson_broken")
    assert ("past metrics.max_variants" in first.inner_text()) == (cap == 32)
    screenshot(page, f"status-100-variants-{cap}")


def test_a_selection_stays_and_holds_back_no_alarm(upstream, proxy, decide, watch):
    sordino = proxy(upstream)
    page = watch(sordino)
    decide(sordino.port, [request("thompson_v1", "r-wanted")])
    page.get_by_text("r-wanted").select_text()
    decide(sordino.port, [request("thompson_v9", "r-later")])
    expect(page.locator("#anomalies")).to_contain_text("r-later")
    assert page.evaluate("getSelection().toString()") == "r-wanted"
    assert "paused" in page.evaluate("getComputedStyle(document.body, '::after').content")

    page.locator("main").select_text()
    decide(sordino.port, [request("thompson_v1")] * 200)
    expect(worst(page)).to_have_class("notice bad")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator(".held")).to_have_count(0)


def test_a_link_keeps_the_focus(upstream, proxy, decide, watch):
    tracing = {"endpoint": f"http://127.0.0.1:{upstream}", "trace_url": "https://a/{trace_id}"}
    sordino = proxy(upstream, tracing=tracing)
    page = watch(sordino)
    decide(sordino.port, [LOST])
    link = page.locator("#anomalies a")
    link.focus()
    trace_id = link.inner_text()
    decide(sordino.port, [request("thompson_v9", "r-later")])
    expect(page.locator("#anomalies tbody tr").first).to_contain_text("r-later")
    assert page.evaluate("document.activeElement.innerText") == trace_id


def test_overload_is_told_with_its_limit(proxy, watch, steadily, scripted, decide):
    server = scripted(lambda _: time.sleep(0.3) or 200)
    sordino = proxy(server.server_port, limits={"max_requests": 1})
    page = watch(sordino)
    for _ in range(3):
        steadily(sordino, [request("fixed_v1")] * 2)
    eventually("refusals", lambda: sordino.metric("requests_refused_total") > 100)
    for text in ["sordino is overloaded", "limits.max_requests", "add pods"]:
        expect(worst(page)).to_contain_text(text)
    screenshots(page, "overload")


def test_the_worst_comes_first_and_a_long_rule_wraps_also_on_a_phone(
    upstream, proxy, watch, steadily
):
    long = "x" * 200
    sordino = proxy(upstream, decision={"variants": RULES | {long: {"policy": "fixed"}}})
    page = watch(sordino)
    mistyped = request("thompson_v1", posteriors=STATE | {"pod4": {}})
    unruled = [request(f"new_{number}") for number in range(5)]
    steadily(sordino, [*unruled, mistyped, request(long), LOST] * 10)
    notices = page.locator("#findings .notice")
    expect(notices.nth(2)).to_contain_text("new_4")
    expect(notices).to_contain_text(["missing in thompson_v2", "Actions: pod4", "No rule matches"])
    expect(notices).to_have_count(3)

    for size in [page.viewport_size, PHONE]:
        page.set_viewport_size(size)
        rightmost = "cells => Math.max(...cells.map(it => it.getBoundingClientRect().right))"
        assert page.locator("td, .notice, .card").evaluate_all(rightmost) <= size["width"]
        expect(worst(page)).to_be_in_viewport()
    screenshot(page, "status-phone")
    page.locator("#variants").evaluate("it => it.scrollIntoView()")
    screenshot(page, "status-phone-variants")
