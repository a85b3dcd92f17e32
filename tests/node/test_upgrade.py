"""From the latest release to this one and back, under keep-alive load."""

import json
import shutil
from pathlib import Path

from app import name
from charts import HELMS, TOOLS, with_dependency
from harness import output
from load import BODIES

RELEASED = TOOLS / "released/source"


def test_an_upgrade_its_rollback_and_a_changed_service_fail_no_request(app, tmp_path):
    def helm(*arguments):
        output([HELMS["helm4"], *arguments, f"--namespace={app.namespace}"])
        app.settle()

    def deploy(chart):
        helm("upgrade", "--install", "ads", chart)

    def versions():
        command = ["--container=sordino", "--", "/sordino", "--version"]
        return {app.kubectl("exec", name(pod), *command).strip() for pod in app.pods()}

    own = Path(RELEASED, "examples/decision-service/chart")
    released = shutil.copytree(own, tmp_path / "ads")
    shutil.copytree(RELEASED / "charts/sordino", released / "charts/sordino")
    deploy(released)
    before = versions()
    # A caller that sends the retired action itself would fail with no sidecar too.
    with app.load(bodies=[body for body in BODIES if "pod_3" not in str(body)]) as load:
        assert load.failures("the latest release") == []
        # The changelog's steps: the user's own chart, with the new dependency and its image.
        deploy(with_dependency(own))
        assert load.failures("upgraded") == [] and app.warnings() == 0
        assert len(before) == 1 and len(versions() - before) == 1
        helm("rollback", "ads")
        assert load.failures("rolled back") == [] and versions() == before

        helm("rollback", "ads", "2")
        command = ["/usr/bin/python3", "-m", "uvicorn", "retired:app", "--no-access-log"]
        pod = {"containers": [{"name": "app", "command": command}]}
        app.kubectl(
            "patch", "deployment/ads", "--patch", json.dumps({"spec": {"template": {"spec": pod}}})
        )
        app.settle()
        load.succeeds(200)
        assert load.failures("an action is retired") == []
        logs = [app.kubectl("logs", name(pod), "--container=sordino") for pod in app.pods()]
        assert any('"edits_suspended"' in log for log in logs)
