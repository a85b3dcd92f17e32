"""The sidecar comes, changes and goes under keep-alive load, and no request fails."""

from contextlib import contextmanager

import pytest

from charts import CONFIG, RELEASED_CHART

CHANGED = CONFIG | {"log": {"level": "debug"}}
# uvicorn closes idle connections as it stops, and loses a request that is written at that moment.
# So while pods have no sidecar to send them away, callers renew theirs within the preStop delay.
WITHOUT_SIDECAR_MAX_AGE = 3


@contextmanager
def gains_it(app, deploy):
    """Gives the load, which goes on."""
    deploy(enabled=False)
    app.settle()
    with app.load() as load:
        load.max_age = WITHOUT_SIDECAR_MAX_AGE
        assert load.failures("without") == [] and app.warnings() > 0
        deploy()
        app.settle()
        assert load.failures("gains it") == []
        records = app.record(app.pods()[0], count=3)
        assert [record["path"] for record in records] == ["/v1/decide"] * 3
        assert app.warnings() == 0
        yield load


def gains_changes_and_loses_it(app, deploy):
    with gains_it(app, deploy) as load:
        load.max_age = None
        before = app.pods()
        deploy(config=CHANGED)
        app.settle()
        assert load.failures("changes its config") == [] and app.warnings() == 0
        assert before[0]["metadata"]["uid"] not in [p["metadata"]["uid"] for p in app.pods()]

        deploy(enabled=False)
        app.settle()
        assert load.failures("loses it") == [] and app.warnings() > 0


def by_inject(app, **fixed):
    def deploy(enabled=True, **values):
        app.inject(*([] if enabled else ["--prepare"]), **fixed, **values)

    return deploy


@pytest.mark.short
def test_one_pod_by_inject_with_room_for_a_busy_host(app):
    patient = {"timeoutSeconds": 30, "failureThreshold": 300}
    probes = dict.fromkeys(["startupProbe", "livenessProbe", "readinessProbe"], patient)
    with gains_it(app, by_inject(app, replicas=1, drainSeconds=25, **probes)) as load:
        load.max_age = None
        assert load.failures("keeps it") == []


def test_a_plain_deployment_by_inject(app):
    gains_changes_and_loses_it(app, by_inject(app))


@pytest.mark.parametrize("native", [True, False], ids=["native", "classic"])
def test_the_example_chart(app, native):
    def deploy(**values):
        app.helm(nativeSidecar=native, **values)

    gains_changes_and_loses_it(app, deploy)


def test_the_released_layout_in_which_the_app_has_moved(app):
    app.helm(RELEASED_CHART, liveReload=True)
    app.settle()
    with app.load() as load:
        app.helm(RELEASED_CHART, config=CHANGED)
        app.settle()
        assert load.failures("changes its config") == [] and app.warnings() == 0
