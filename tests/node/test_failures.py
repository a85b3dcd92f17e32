"""What callers and the engineer on call see when a part of the pod fails."""

import json
import time
from collections import Counter

import pytest

from app import name, status
from charts import CONFIG
from harness import HTTP, eventually, refuses
from node import PATIENCE


def pod_named(app, pod):
    return next(other for other in app.pods() if name(other) == name(pod))


def is_back(app, pod, container):
    before, now = status(pod, container), status(pod_named(app, pod), container)
    return now["restartCount"] > before["restartCount"] and now["ready"]


def busiest(app):
    """The pod that has most of the callers' connections, and how many it has."""

    def connections(pod):
        page = HTTP.get(f"http://{pod['status']['podIP']}:9464/metrics").text
        return int(page.split("\nsordino_connections ")[1].split()[0])

    return max(((pod, connections(pod)) for pod in app.pods()), key=lambda pair: pair[1])


def most_on_one_connection(failures):
    return max(Counter(call.connection for call in failures).values(), default=0)


def lost_to_a_killed_app(app, *flags):
    """The requests that callers lose although they retry refused connections."""
    app.inject(*flags)
    app.settle()
    with app.load(callers=6, retries_refusals=True) as load:
        load.succeeds()
        if flags:
            pod = max(app.pods(), key=lambda pod: len(app.kubectl("logs", name(pod))))
        else:
            pod, _ = busiest(app)
        # No caller can save a request that the app has already taken, with or without a sidecar.
        with load.between_calls():
            app.signal(pod, "app", "KILL")
            eventually("its port closes", lambda: refuses(8000, pod["status"]["podIP"]))
        eventually("the app is back", lambda: is_back(app, pod, "app"), PATIENCE, pause=1)
        return load.failures(f"the app is killed {flags}, {load.refusals} refusals retried")


def test_a_killed_app_costs_callers_that_retry_refusals_no_more_than_with_no_sidecar(app):
    without = lost_to_a_killed_app(app, "--prepare")
    assert len(lost_to_a_killed_app(app)) <= len(without)


def test_a_wrong_upstream_url_stops_the_rollout_at_its_first_pod(app):
    app.helm()
    app.settle()
    old = {name(pod) for pod in app.pods()}
    with app.load() as load:
        app.helm(config=CONFIG | {"upstream": {"url": "http://127.0.0.1:8001"}})

        def waits_for_the_sidecar_alone():
            new = [pod for pod in app.pods() if name(pod) not in old]
            return any(status(pod, "app").get("ready") for pod in new) and new

        [new] = eventually("the app is ready", waits_for_the_sidecar_alone, PATIENCE, pause=2)
        # Several periods of the readiness probe.
        load.succeeds(100)
        assert not status(pod_named(app, new), "sordino")["ready"]
        assert {name(pod) for pod in app.pods()} == old | {name(new)}
        assert "127.0.0.1:8001" in app.kubectl("logs", name(new), "--container=sordino")
        assert load.failures("a wrong upstream.url") == []


def test_a_drain_that_never_begins_costs_each_connection_at_most_one_request(app):
    """On a saturated node the hook can run after the app has stopped."""
    app.inject()
    hook = "/spec/template/spec/initContainers/0/lifecycle"
    removal = json.dumps([{"op": "remove", "path": hook}])
    app.kubectl("patch", "deployment/ads", "--type=json", f"--patch={removal}")
    app.settle()
    with app.load(callers=6) as load:
        load.succeeds()
        pod, connections = busiest(app)
        app.kubectl("delete", "pod", name(pod))
        failures = load.failures(f"no drain, with {connections} connections")
        assert most_on_one_connection(failures) <= 1 and len(failures) <= connections


@pytest.mark.parametrize("native", [True, False], ids=["native", "classic"])
def test_a_killed_or_hung_sidecar_comes_back(app, native):
    """It prints how long that took. A second failure would wait for the kubelet's back-off, so
    each pod has one."""
    app.inject(nativeSidecar=native)
    app.settle()
    with app.load(timeout=5) as load:
        for pod, signal in zip(app.pods(), ["KILL", "STOP"], strict=True):
            start = time.monotonic()
            app.signal(pod, "sordino", signal)
            eventually("the sidecar", lambda pod=pod: is_back(app, pod, "sordino"), PATIENCE, 0.5)
            load.failures(f"SIG{signal}, and ready again after {time.monotonic() - start:.0f} s")
            assert status(pod_named(app, pod), "app")["restartCount"] == 0


@pytest.mark.parametrize("native", [True, False], ids=["native", "classic"])
def test_a_bad_config_stops_at_the_first_pod_and_describe_says_why(app, native):
    app.helm(nativeSidecar=native)
    app.settle()
    old = {name(pod) for pod in app.pods()}
    with app.load() as load:
        # The schema cannot see that a rule fills and there is no prior.
        bad = CONFIG | {"decision": CONFIG["decision"] | {"prior": None}}
        app.helm(nativeSidecar=native, config=bad)

        def says_why():
            return "sordino: /etc/sordino/config.yaml" in app.kubectl("describe", "pods")

        eventually("the reason", says_why, PATIENCE, pause=2)
        [new] = [pod for pod in app.pods() if name(pod) not in old]
        assert "prior" in app.kubectl("describe", "pod", name(new)).split("Message:")[1][:300]
        assert load.failures("a bad config") == []
        assert old < {name(pod) for pod in app.pods()}
