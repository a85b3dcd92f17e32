"""The commands in the docs run, and print what the docs show. Those for a cluster or an image are
in test_cluster.py and test_image.py."""

import json
import re
import shutil
import site

import pytest

from harness import EXAMPLE, HTTP, ROOT, SORDINO, eventually, running, sidecar, uvicorn
from manual import block, blocks, run, terminal, words

# A DecideRequest for fixed_v1.
MESSAGE = b"\x0a\x03r-1\x12\x02de\x1a\x08fixed_v1"
END_OF_THE_GUIDE = "kill $sidecar $service; wait"
# Stands in for a cluster with one pod, whose sidecar has its files in the current directory.
KUBECTL = """mkdir -p bin; PATH=$PWD/bin:$PATH
cat >bin/kubectl <<'SCRIPT'
#!/bin/bash
case " $* " in
  *" logs "*) exec cat sordino.log ;;
  *" get "*) exec echo '{"items": [{"metadata": {"name": "ads-1"}}]}' ;;
esac
while [[ $1 != /sordino ]]; do shift; done
[[ $2 == status ]] && exec sordino "${@:2}"
exec sordino "${@:2}" --control-socket=control.sock
SCRIPT
chmod +x bin/kubectl
"""


def is_up(url):
    return eventually(url, lambda: HTTP.get(url).is_success)


def steps_of_the_side_trips():
    return [step for step in blocks("docs/proof.md", "sh") if "kubectl" not in step]


def test_the_guide_and_its_side_trips_run_and_print_what_they_show(tmp_path):
    steps = [*blocks("docs/adopting.md", "sh"), *steps_of_the_side_trips(), END_OF_THE_GUIDE]
    printed = words(run("".join(steps).replace("/tmp/adopt", str(tmp_path)), ROOT))
    # Stand-ins are random.
    printed = re.sub(r'(request_id\\": \\")[\w-]+', r"\1k-7", printed)
    shown = blocks("docs/adopting.md", "text") + blocks("docs/proof.md", "text")
    for line in "".join(shown).splitlines():
        assert words(line) in printed


def test_the_guide_ends_in_a_measured_zero_for_a_service_with_no_metrics(tmp_path):
    by_log = re.search(r"guard=\(.*\)", block("docs/proof.md", "--guard-log"))[0]
    script = "".join(blocks("docs/adopting.md", "sh"))
    script += re.sub(r"guard=\(.*\)", by_log, steps_of_the_side_trips()[0])
    script = script.replace("rpc:app", "unmetered:app").replace("/tmp/adopt", str(tmp_path))
    script += f"curl --silent 127.0.0.1:8000/metrics; {END_OF_THE_GUIDE}"
    printed = run(script, ROOT, PYTHONPATH=str(ROOT / "tests/e2e"))
    for line in [block("docs/proof.md", "lines grew"), "new warnings: 0", "Not Found"]:
        assert words(line) in words(printed)


def test_the_readmes_commands_do_what_it_shows(stack):
    commands = [block("README.md", "-- demo"), block("README.md", "-- explain")]
    for script, text in zip(commands, blocks("README.md", "text"), strict=True):
        assert words(text) in words(run(script, ROOT))
    with terminal(block("README.md", "cargo install"), ROOT):
        is_up("http://127.0.0.1:9464/")
        stack.enter_context(running(uvicorn(8000)))
        is_up("http://127.0.0.1:8080/healthz")


def test_the_examples_commands_get_a_decision_with_no_warning(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLE.parent)
    # These tests have no network, so pip has to find the requirements installed already.
    packages = {"PYTHONPATH": site.getsitepackages()[0], "PIP_NO_INDEX": "1"}
    steps = blocks("examples/decision-service/README.md", "sh")
    assert len(steps) == 8
    for install, service, proxy, call in [steps[:4], steps[4:]]:
        run(install, tmp_path, **packages)
        with terminal(service, tmp_path, **packages) as app, terminal(proxy, tmp_path):
            is_up("http://127.0.0.1:8080/healthz")
            assert "action" in json.loads(run(call, tmp_path))
            assert "posteriors missing" not in app.printed()
            run(call.replace("8080", "8000"), tmp_path)
            eventually("a warning", lambda app=app: "posteriors missing" in app.printed())


@pytest.fixture
def files(tmp_path):
    """A directory with the files that the commands name."""
    for name in ["adload.proto", "traffic.jsonl"]:
        shutil.copy(EXAMPLE / name, tmp_path)
    shutil.copy(EXAMPLE / "sordino-rpc.yaml", tmp_path / "sordino.yaml")
    (tmp_path / "request.bin").write_bytes(MESSAGE)
    return tmp_path


@pytest.fixture
def pod(files, service, stack):
    flags, log = [f"--control-socket={files}/control.sock"], (files / "sordino.log").open("wb")
    options = {"flags": flags, "stdout": stack.enter_context(log)}
    options["env"] = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
    return stack.enter_context(sidecar(files / "sordino.yaml", service().port, **options))


@pytest.fixture
def usual_pod(files, service, stack):
    """On the default ports."""
    flags = [f"--config={files}/sordino.yaml", f"--upstream=http://127.0.0.1:{service().port}"]
    stack.enter_context(running([SORDINO, "run", *flags], 9464, env={"K8S_POD_NAME": "ads-1"}))


def test_status_tells_an_outage_as_shown(usual_pod, files, decide):
    body = '{"request_id": "r-1", "segment_id": "de", "policy_variant": "thompson_v1"}'
    decide(8080, [body] * 120, {"user-agent": "player/4.2"})
    script = KUBECTL + block("docs/on-call.md", "sordino status -l").strip() + ' || echo "exit $?"'
    printed = eventually("the finding", lambda: "120 of 120" in (it := run(script, files)) and it)
    assert printed.endswith("exit 1\n")
    shown = block("docs/on-call.md", "CRITICAL").splitlines()
    for line in shown:
        if not re.search("UTC|config ", line):
            assert re.sub(r"last \d+ s", "", words(line)) in re.sub(
                r"last \d+ s", "", words(printed)
            )


def recorded(command, pod, directory, decide):
    body = '{"request_id": "r-1", "segment_id": "de", "policy_variant": "fixed_v1"}'
    with terminal(KUBECTL + command, directory) as shell:
        eventually("the end", lambda: decide(pod.port, [body] * 50) and shell.poll() is not None)
        assert shell.returncode == 0
    lines = (directory / "traffic.jsonl").read_text().splitlines()
    return [json.loads(json.loads(line)["body"]) for line in lines]


def test_a_recording_with_a_schema_from_stdin_is_redacted(pod, files, decide):
    bodies = recorded(block("docs/proof.md", "kubectl exec"), pod, files, decide)
    [stand_in] = {body["request_id"] for body in bodies}
    assert len(bodies) == 100 and stand_in != "r-1"


def test_an_anomalys_line_is_found_and_has_the_fields_shown(pod, files, decide):
    shown = [json.loads(line) for line in block("docs/telemetry.md", '"event"').splitlines()]
    body = {"request_id": "r-17", "segment_id": "de", "policy_variant": "thompson_v1"}
    body["posteriors"] = {name: {"alpha": 1, "beta": 1} for name in ["no_ad", "pod_1", "pod_2"]}
    decide(pod.port, [json.dumps(body)] * 9)
    pod.process.terminate()
    pod.process.wait()
    found = run(KUBECTL + block("docs/on-call.md", "kubectl logs"), files)
    assert list(json.JSONDecoder().raw_decode(found)[0]) == list(shown[0])
    logged = map(json.loads, (files / "sordino.log").read_text().splitlines())
    assert list(shown[1]) in [list(line) for line in logged]


def test_a_protobuf_message_is_explained(files):
    assert "+ posteriors" in run(block("docs/requests.md", "sordino explain"), files)


def help_examples():
    listed = re.findall(
        r"(?m)^Examples?:\n((?:  .*\n)+)", "".join(blocks("docs/commands.md", "text"))
    )
    return [words(line) for line in "".join(listed).replace("\\\n", "").splitlines()]


@pytest.mark.parametrize("example", help_examples())
def test_each_example_in_the_help_runs(example, files, decide, stack, request):
    if "sordino inject" in example:
        assert example == words(
            block("docs/kubernetes.md", ". | sordino inject --values sordino.yaml |")
        )
    elif "sordino status" in example:
        request.getfixturevalue("usual_pod")
        decide(8080, ['{"request_id": "r-1", "segment_id": "de", "policy_variant": "fixed_v1"}'])
        assert "Nothing is wrong now" in run(KUBECTL + example, files)
    elif "sordino record" in example:
        shorter = example.replace("--for 60s ", "").replace(" record ", " record --for 3s ")
        assert recorded(shorter, request.getfixturevalue("pod"), files, decide)
    elif "sordino run" in example or "--serve" in example:
        with terminal(example, files) as shell:
            eventually("it serves", lambda: re.search("started|Ctrl-C", shell.printed()))
            assert shell.poll() is None
    else:
        if "--against" in example:
            stack.enter_context(running(uvicorn(8000), 8000))
        run(example.replace("/run/sordino", str(files)), files)
