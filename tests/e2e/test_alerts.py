"""The alerts, the status page and `sordino status` agree.

Each case brings a real sidecar into an alert's condition. What its metrics gained is then repeated
every five minutes for half an hour, and promtool runs the chart's rules on that.
"""

import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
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


def status_json(sordino):
    return HTTP.get(f"http://127.0.0.1:{sordino.admin}/status.json").json()


def wait_for_samples(sordino, count):
    goal = len(status_json(sordino)["history"]) + count
    eventually("the samples", lambda: len(status_json(sordino)["history"]) >= goal)


def always_firing(world, count):
    """A few anomalies have to last some seconds to be a finding."""
    sordino = world.send(world.proxy(world.upstream), [LOST] * (count - 1))
    wait_for_samples(sordino, 5)
    return world.send(sordino, [LOST])


def anomaly_rate(world):
    stray = request("thompson_v2", posteriors=STATE | {"pod4": {}})
    return world.send(world.proxy(world.upstream), [stray] * 3 + [WHOLE] * 97)


def missing_field(world):
    sordino = world.proxy(world.upstream, decision={"required": ["device"]})
    return world.send(sordino, [request("fixed_v1", device="ios")] * 90 + [FIXED] * 10)


def failing(world, status, count):
    return world.send(world.proxy(world.scripted(lambda _: status).server_port), [WHOLE] * count)


def now_and_then(world, status, count):
    calls = itertools.count(1)
    server = world.scripted(lambda _: 200 if next(calls) % 20 else status)
    return world.send(world.proxy(server.server_port), [WHOLE] * (20 * count))


def edits_suspended(world):
    server = world.scripted(lambda body: 422 if b"pod_3" in body else 200)
    return world.send(world.proxy(server.server_port), [FIXED] * 30)


def uninspected(world, count):
    bodies = (["{"] + [FIXED] * 9) * count
    return world.send(world.proxy(world.upstream), bodies)


def overloaded(world, count):
    is_free = threading.Event()
    server = world.scripted(lambda _: is_free.wait(30) and 200)
    sordino = world.proxy(server.server_port, limits={"max_requests": 1})
    with ThreadPoolExecutor() as pool:
        pool.submit(world.decide, sordino.port, [FIXED])
        eventually("it is full", lambda: sordino.metric("requests_in_flight"))
        world.send(sordino, [FIXED] * count)
        is_free.set()
    return sordino


def reload_failed(world):
    sordino = world.send(world.proxy(world.upstream), [FIXED])
    reload(sordino, mode="enforced")
    eventually("the reload", lambda: sordino.metric("config_reloads_total"))
    return sordino


def judging_nothing(world, count):
    return world.send(world.proxy(world.upstream, decision={"paths": ["/v2"]}), [FIXED] * count)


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


# For each alert with a floor: the floor, what brings that many about, and the page's condition.
FLOORS = {
    "SordinoAlwaysFiring": (20, always_firing, "missing_posteriors"),
    "SordinoServiceFailing": (5, lambda it, n: failing(it, 500, n), "service_failing"),
    "SordinoServiceFailing, 4xx": (20, lambda it, n: failing(it, 404, n), "service_refusing"),
    "SordinoServerErrors": (15, lambda it, n: now_and_then(it, 500, n), "server_errors"),
    "SordinoUpstreamErrors": (5, lambda it, n: now_and_then(it, None, n), "upstream_errors"),
    "SordinoUninspectedShare": (20, uninspected, "uninspected"),
    "SordinoOverloaded": (5, overloaded, "overloaded"),
    "SordinoJudgingNothing": (20, judging_nothing, "judging_nothing"),
}
# For each alert: what brings it about, and the condition that the page then has.
CASES = {
    "SordinoAnomalyRate": (anomaly_rate, "unknown_action"),
    "SordinoRequiredFieldMissing": (missing_field, "missing_field"),
    "SordinoEditsSuspended": (edits_suspended, "edits_suspended"),
    "SordinoUpstreamDown": (lambda it: it.proxy(free_port()), "service_down"),
    "SordinoReloadFailed": (reload_failed, "reload_failed"),
    "SordinoNotScraped": (not_scraped, "not_scraped"),
    "SordinoBypassed": (lambda it: it.proxy(it.upstream), "no_requests"),
    "SordinoGuardStillFiring": (guard_still_firing, "guard_firing"),
} | {
    alert: (
        lambda world, floor=floor, bring_about=bring_about: bring_about(world, floor),
        condition,
    )
    for alert, (floor, bring_about, condition) in FLOORS.items()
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
            is_counter = family.type == "counter"
            steps = f"0+{sample.value / 5}x30" if is_counter else f"{sample.value}x30"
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


def firing(case):
    alert = case.split(",")[0]
    return f'count(count(ALERTS{{alertname="{alert}", alertstate="firing"}}))'


def test_each_alert_has_a_case():
    alerts = {rule["alert"] for rule in RULES["groups"][0]["rules"]}
    assert alerts == {case.split(",")[0] for case in CASES}


@pytest.mark.parametrize("alert", FLOORS)
def test_just_below_its_floor_it_does_not_fire_and_the_page_has_no_alarm(alert, world, tmp_path):
    floor, bring_about, _ = FLOORS[alert]
    sordino = bring_about(world, floor - 1)
    wait_for_samples(sordino, 2)
    told = [problem["severity"] for problem in status_json(sordino)["problems"]]
    # A single anomaly is worth a warning, so that a thin outage shows across the pods.
    assert told == (["warning"] if alert == "SordinoAlwaysFiring" else [])
    assert_promtool_gives(firing(alert), [], world, sordino, tmp_path)


@pytest.mark.parametrize("alert", CASES)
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
    assert_promtool_gives(firing(alert), [{"labels": "{}", "value": 1}], world, sordino, tmp_path)


def test_the_alert_for_a_field_names_the_variant_the_field_and_the_caller(world, tmp_path):
    labels = 'variant="fixed_v1", field="device", caller=~"python-httpx/.+"'
    query = f'count(ALERTS{{alertname="SordinoRequiredFieldMissing", {labels}}})'
    one = [{"labels": "{}", "value": 1}]
    assert_promtool_gives(query, one, world, missing_field(world), tmp_path)


def test_healthy_traffic_leaves_all_three_quiet(world, watch, tmp_path):
    world.app = world.service().port
    sordino = world.proxy(world.app, environment(containers(MANIFESTS)["sordino"]))
    world.steadily(sordino, [FIXED, WHOLE])
    page = watch(sordino)
    # By then the guard's counter has been read twice.
    wait_for_samples(sordino, 16)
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
