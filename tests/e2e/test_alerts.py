"""The alerts, the status page and `sordino status` agree.

Each case brings a real sidecar into an alert's condition. What its metrics gained is then repeated
each minute for half an hour, and promtool runs the chart's rules on that.
"""

import itertools
import json
import subprocess
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from charts import MONITORING, containers, environment, render
from harness import HTTP, SORDINO, eventually, free_port, output
from on_call import LOST, STATE, WHOLE, reload, request

GUARD = "posteriors_missing_total"
VALUES = MONITORING | {"prometheusRule": {"enabled": True, "guardMetric": GUARD}}
MANIFESTS = render(VALUES)
RULES = MANIFESTS["PrometheusRule"]["spec"]
TARGET = {"job": "prod/ads-sordino", "instance": "a", "namespace": "prod", "pod": "ads-1"}
FIXED = request("fixed_v1")


def always_firing(world):
    return world.send(world.proxy(world.upstream), [LOST] * 90 + [WHOLE] * 30)


def anomaly_rate(world):
    stray = request("thompson_v2", posteriors=STATE | {"pod4": {}})
    return world.send(world.proxy(world.upstream), [stray] * 3 + [WHOLE] * 97)


def missing_field(world):
    sordino = world.proxy(world.upstream, decision={"required": ["device"]})
    return world.send(sordino, [request("fixed_v1", device="ios")] * 90 + [FIXED] * 10)


def failing_now_and_then(world, status):
    calls = itertools.count()
    server = world.scripted(lambda _: 200 if next(calls) % 20 else status)
    return world.send(world.proxy(server.server_port), [FIXED] * 100)


def edits_suspended(world):
    server = world.scripted(lambda body: 422 if b"pod_3" in body else 200)
    return world.send(world.proxy(server.server_port), [FIXED] * 30)


def uninspected_share(world):
    return world.send(world.proxy(world.upstream), [FIXED] * 90 + ["{"] * 10)


def overloaded(world):
    server = world.scripted(lambda _: time.sleep(0.2) or 200)
    sordino = world.proxy(server.server_port, limits={"max_requests": 1})
    world.steadily(sordino, [FIXED], pause=0)
    eventually("a refusal", lambda: world.decide(sordino.port, [FIXED])[0][0] == 503)
    return sordino


def reload_failed(world):
    sordino = world.send(world.proxy(world.upstream), [FIXED])
    reload(sordino, mode="enforced")
    eventually("the reload", lambda: sordino.metric("config_reloads_total"))
    return sordino


def judging_nothing(world):
    return world.send(world.proxy(world.upstream, decision={"paths": ["/v2"]}), [FIXED] * 30)


def not_scraped(world):
    world.is_scraped = False
    return world.send(world.proxy(world.upstream, {"SORDINO_EXPECT_SCRAPES": "1s"}), [FIXED])


def guard_still_firing(world):
    """The config names the wrong field, so sordino predicts no warning."""
    world.app = world.service().port
    wrong = {"fields": {"posteriors": "state"}}
    sordino = world.proxy(world.app, environment(containers(MANIFESTS)["sordino"]), decision=wrong)
    world.steadily(sordino, [FIXED])
    return world.send(sordino, [FIXED])


# For each alert: what brings it about, and the condition that the page then has.
CASES = {
    "SordinoAlwaysFiring": (always_firing, "missing_posteriors"),
    "SordinoAnomalyRate": (anomaly_rate, "unknown_action"),
    "SordinoRequiredFieldMissing": (missing_field, "missing_field"),
    "SordinoEditedRequestsFailing": (
        lambda it: failing_now_and_then(it, 409),
        "edited_requests_failing",
    ),
    "SordinoEditsSuspended": (edits_suspended, "edits_suspended"),
    "SordinoUninspectedShare": (uninspected_share, "uninspected"),
    "SordinoUpstreamErrors": (lambda it: failing_now_and_then(it, None), "upstream_errors"),
    "SordinoOverloaded": (overloaded, "overloaded"),
    "SordinoUpstreamDown": (lambda it: it.proxy(free_port()), "service_down"),
    "SordinoReloadFailed": (reload_failed, "reload_failed"),
    "SordinoJudgingNothing": (judging_nothing, "judging_nothing"),
    "SordinoNotScraped": (not_scraped, "not_scraped"),
    "SordinoBypassed": (lambda it: it.proxy(it.upstream), "no_requests"),
    "SordinoGuardStillFiring": (guard_still_firing, "guard_firing"),
}


@pytest.fixture
def world(proxy, upstream, scripted, service, decide, steadily):
    def send(sordino, bodies):
        decide(sordino.port, bodies)
        return sordino

    return SimpleNamespace(**locals(), is_scraped=True, app=None)


def series(port, labels):
    for family in text_string_to_metric_families(HTTP.get(f"http://127.0.0.1:{port}/metrics").text):
        for sample in family.samples if family.type in ["counter", "gauge"] else []:
            pairs = ",".join(f"{k}={json.dumps(v)}" for k, v in (sample.labels | labels).items())
            steps = f"0+{sample.value}x30" if family.type == "counter" else f"{sample.value}x30"
            yield {"series": f"{sample.name}{{{pairs}}}", "values": steps}


def assert_promtool_gives(query, expected, world, sordino, directory):
    inputs = list(series(sordino.admin, TARGET)) if world.is_scraped else []
    inputs += series(world.app, TARGET | {"job": "app"}) if world.app else []
    check = {"expr": query, "eval_time": "25m", "exp_samples": expected}
    tests = [{"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}]
    (directory / "rules.yaml").write_text(json.dumps(RULES))
    (directory / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))
    output(["promtool", "test", "rules", directory / "test.yaml"])


def status(sordino):
    command = [SORDINO, "status", f"http://127.0.0.1:{sordino.admin}"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("alert", [rule["alert"] for rule in RULES["groups"][0]["rules"]])
def test_promtool_fires_it_the_page_is_not_green_and_status_exits_with_1(
    alert, world, watch, tmp_path
):
    bring_about, condition = CASES[alert]
    sordino = bring_about(world)
    page = watch(sordino)
    notice = page.locator(f"#findings .notice[data-condition={condition}]")
    expect(notice).to_contain_text("What to do")
    expect(page.locator("#findings .good")).to_have_count(0)
    told = status(sordino)
    assert told.returncode == 1 and notice.locator("h3").inner_text() in told.stdout.replace(
        "`", ""
    )
    firing = f'count(count(ALERTS{{alertname="{alert}", alertstate="firing"}}))'
    assert_promtool_gives(firing, [{"labels": "{}", "value": 1}], world, sordino, tmp_path)


def test_the_alert_for_a_field_names_the_variant_the_field_and_the_caller(world, tmp_path):
    labels = 'variant="fixed_v1", field="device", caller=~"python-httpx/.+"'
    firing = f'count(ALERTS{{alertname="SordinoRequiredFieldMissing", {labels}}})'
    one = [{"labels": "{}", "value": 1}]
    assert_promtool_gives(firing, one, world, missing_field(world), tmp_path)


def test_healthy_traffic_leaves_all_three_quiet(world, watch, tmp_path):
    world.app = world.service().port
    sordino = world.proxy(world.app, environment(containers(MANIFESTS)["sordino"]))
    world.steadily(sordino, [FIXED, WHOLE])
    page = watch(sordino)
    # By then the guard's counter has been read twice.
    eventually("16 seconds", lambda: len(HTTP.get(f"{page.url}status.json").json()["history"]) > 16)
    expect(page.locator("#findings")).to_have_text("Nothing is wrong now")
    assert status(sordino).returncode == 0
    assert_promtool_gives("ALERTS", [], world, sordino, tmp_path)


@pytest.mark.parametrize("variable", ["SORDINO_GUARD_METRIC", "SORDINO_METRICS_URL"])
def test_a_guard_that_cannot_be_read_is_told_and_stops_no_request(variable, world):
    wrong = {"SORDINO_GUARD_METRIC": "rate(a[5m])", "SORDINO_METRICS_URL": "http://127.0.0.1:1"}
    env = {"SORDINO_GUARD_METRIC": GUARD, variable: wrong[variable]}
    sordino = world.proxy(world.upstream, env)
    assert world.decide(sordino.port, [FIXED])[0][0] == 200
    eventually("the problem", lambda: "counter cannot be read" in status(sordino).stdout)
