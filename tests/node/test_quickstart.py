"""The quickstart's own commands, from the first `helm install` to a trace in Jaeger."""

import json
import re
import shutil

import pytest

from charts import HELMS
from harness import HTTP, ROOT, eventually
from manual import block, blocks, run, terminal
from node import PATIENCE, name_server, shell


def has_the_parts_of(shown, printed):
    """The docs leave out parts of a line with an ellipsis, and their numbers and ids are examples."""
    parts = [re.escape(part) for part in shown.strip().split("…")]
    return re.search(re.sub(r"\b[0-9a-f]{32}\b|\b[1-9]\d+\b", r"\\w+", ".*".join(parts)), printed)


@pytest.fixture(autouse=True)
def names(node, tmp_path):
    with name_server(tmp_path):
        yield


def test_the_quickstart_ends_at_a_trace_with_no_warning_and_no_failed_request(app, tmp_path):
    for directory in ["charts", "examples"]:
        shutil.copytree(ROOT / directory, tmp_path / directory)
    # The node has the images already, and tests/e2e/test_image.py runs the Dockerfile itself.
    images = shell("ctr --namespace k8s.io images list --quiet")
    for tag in re.findall(r"--tag (\S+)", block("docs/quickstart.md", "docker build")):
        assert f"/{tag}\n" in images
    preamble = f"""PATH={HELMS["helm4"].parent}:$PATH
    kubectl() {{ command kubectl --namespace={app.namespace} "$@"; }}
    helm() {{ command helm --namespace={app.namespace} "$@" --timeout={PATIENCE}s; }}
    """
    commands, outputs = (
        iter(blocks("docs/quickstart.md", "sh")[1:]),
        iter(blocks("docs/quickstart.md", "text")),
    )

    def change():
        run(preamble + next(commands), tmp_path, seconds=PATIENCE)
        app.settle()

    def read(command):
        """A reader looks again until the output is there."""
        shown = next(outputs)

        def printed():
            text = run(f"{preamble}{command.strip()} || true", tmp_path)
            return has_the_parts_of(shown, text) and text

        return eventually(shown, printed, PATIENCE, pause=2)

    def assert_no_failure():
        lines = app.kubectl("logs", "deployment/ads-traffic").splitlines()
        counts = [line for line in lines if "requests" in line]
        assert counts and counts[-1].endswith(" 0 failed"), lines
        print(counts[-1])

    change()
    read(service_log := next(commands))
    change()
    read(service_log)
    read(next(commands))
    assert_no_failure()
    change()
    trace_id = json.loads(read(next(commands)))["trace_id"]

    with terminal(preamble + next(commands), tmp_path) as forwarder:
        eventually("the port is forwarded", lambda: "Forwarding" in forwarder.printed(), PATIENCE)
        url = f"http://localhost:16686/api/traces/{trace_id}"
        [trace] = eventually("the trace", lambda: HTTP.get(url).json()["data"], PATIENCE, pause=2)
    [span] = [span for span in trace["spans"] if span["operationName"] == "POST /v1/decide"]
    tags = {tag["key"]: tag["value"] for tag in span["tags"]}
    assert (tags["sordino.variant"], tags["sordino.caller"]) == ("thompson_v1", "player/4.2")
    assert "anomaly" in str(span["logs"])

    eventually("a count", lambda: "requests" in app.kubectl("logs", "deployment/ads-traffic"))
    assert_no_failure()
    assert app.warnings() == 0
    run(preamble + next(commands), tmp_path)
    assert [*commands, *outputs] == []
