"""The guide's commands run, and the docs agree with the binary."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from charts import render
from harness import HTTP, ROOT, SORDINO, blocks, output

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *ROOT.glob("[ce]*/*/README.md")]


def test_the_guide_runs_and_prints_what_it_shows(tmp_path):
    script = "".join(blocks("docs/adopting.md", "sh")).replace("/tmp/adopt", str(tmp_path))
    env = os.environ | {"PATH": f"{Path(SORDINO).parent}:{os.environ['PATH']}"}
    with (tmp_path / "printed").open("w+") as printed:
        command = [shutil.which("bash"), "-euo", "pipefail", "-c", script + "wait"]
        shell = subprocess.Popen(command, cwd=ROOT, env=env, stdout=printed, start_new_session=True)
        try:
            assert shell.wait(120) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = " ".join((tmp_path / "printed").read_text().split())
    for line in "".join(blocks("docs/adopting.md", "text")).splitlines():
        assert " ".join(line.split()) in printed


def test_the_readmes_commands_print_what_it_shows():
    shown = blocks("README.md", "text")
    for script, text in zip(blocks("README.md", "sh")[:2], shown, strict=True):
        script = script.replace("cargo run --", SORDINO).replace("cargo test", "true")
        printed = output(["bash", "-euo", "pipefail", "-c", script], cwd=ROOT)
        assert " ".join(text.split()) in " ".join(printed.split())


def test_the_docs_configs_are_the_minimal_one_or_extend_it(tmp_path):
    minimal = yaml.safe_load((ROOT / "config/minimal.yaml").read_text())
    assert yaml.safe_load(blocks("README.md", "yaml")[0]) == minimal
    values = yaml.safe_load(blocks("docs/kubernetes.md", "yaml")[0])
    assert values["config"] == minimal
    assert "YOUR_REGISTRY/sordino" in str(render(values))
    base = yaml.safe_load(blocks("README.md", "yaml")[0])
    base["decision"] |= yaml.safe_load(blocks("docs/treatments.md", "yaml")[0])["decision"]
    base |= yaml.safe_load(blocks("docs/on-call.md", "yaml")[0])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(base))
    assert "updated_at" in output([SORDINO, "check", "--config", tmp_path / "config.yaml"])


def test_the_snippets_for_routes_and_protobuf_are_parts_of_the_example_configs():
    def holds(whole, part):
        values = whole.values() if isinstance(whole, dict) else []
        return matches(whole, part) or any(holds(value, part) for value in values)

    def matches(whole, part):
        if not (isinstance(whole, dict) and isinstance(part, dict)):
            return whole == part
        return all(matches(whole.get(key), value) for key, value in part.items())

    files = ["config/routes.yaml", "examples/decision-service/sordino-rpc.yaml"]
    examples = [yaml.safe_load((ROOT / file).read_text()) for file in files]
    for snippet in blocks("docs/routes.md", "yaml") + blocks("docs/protobuf.md", "yaml"):
        assert any(holds(example, yaml.safe_load(snippet)) for example in examples), snippet


def test_each_metric_is_documented(service, proxy, decide):
    sordino = proxy(service().port)
    decide(sordino.port, ["{}"])
    page = HTTP.get(f"http://127.0.0.1:{sordino.admin}/metrics").text
    names = re.findall(r"# TYPE sordino_(\w+)", page)
    docs = (ROOT / "docs/telemetry.md").read_text()
    assert names and [name for name in names if f"`{name}`" not in docs] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
