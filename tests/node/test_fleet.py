"""One command for all the pods of a release, through the real kubectl."""

import json
import os
import subprocess
from pathlib import Path

from app import name
from charts import TOOLS
from harness import SORDINO
from node import PATIENCE


def sordino(app, *arguments):
    labels = app.kubectl("get", "deployment/ads", "--output=jsonpath={.spec.selector.matchLabels}")
    selector = ",".join(f"{key}={value}" for key, value in json.loads(labels).items())
    command = [SORDINO, *arguments, "-l", selector, "-n", app.namespace]
    env = os.environ | {"PATH": f"{Path(TOOLS, 'kubernetes/bin')}:{os.environ['PATH']}"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    print(done.stderr if "record" in arguments else done.stdout + done.stderr)
    return done


def test_status_and_record_cover_two_pods_and_name_one_that_does_not_answer(app):
    app.inject(livenessProbe={"failureThreshold": PATIENCE})
    app.settle()
    first, second = sorted(app.pods(), key=name)
    with app.load(callers=8) as load:
        load.max_age = 2
        load.succeeds(60)
        told = sordino(app, "status", "--json", "--timeout=2m")
        documents = [json.loads(line) for line in told.stdout.splitlines()]
        assert [it["pod"] for it in documents] == [name(first), name(second)]
        assert all(it["enforced"]["requests"] > 0 for it in documents)
        assert "2 pods, as of" in sordino(app, "status", "--timeout=2m").stdout

        recorded = sordino(app, "record", "--count=10", f"--for={PATIENCE}s")
        assert (recorded.returncode, len(recorded.stdout.splitlines())) == (0, 10)
        logs = [app.kubectl("logs", name(pod), "--container=sordino") for pod in [first, second]]
        assert all('"recording"' in log for log in logs)

    app.signal(second, "sordino", "STOP")
    told = sordino(app, "status", "--timeout=15s")
    assert told.returncode == 1 and f"{name(second)}: no answer within 15s" in told.stdout
    assert told.stdout.startswith(f"{name(first)}, as of")
    recorded = sordino(app, "record", "--for=5s")
    app.signal(second, "sordino", "CONT")
    assert recorded.returncode == 1 and f"{name(second)} gave no recording" in recorded.stderr
    assert f"{name(first)} gave" not in recorded.stderr
