"""The configs in the docs load, and the docs agree with the binary and with each other."""

import json
import re
from types import SimpleNamespace

import pytest
import yaml

from charts import HELMS, by_kind, containers, render
from harness import HTTP, ROOT, SORDINO, output
from manual import PAGES, block, blocks, fenced

MINIMAL = yaml.safe_load((ROOT / "config/minimal.yaml").read_text())
every_page = pytest.mark.parametrize("page", [str(page.relative_to(ROOT)) for page in PAGES])


def checked(config, directory):
    (directory / "config.yaml").write_text(json.dumps(config))
    return output([SORDINO, "check", "--config", directory / "config.yaml"])


def test_the_docs_configs_are_the_minimal_one_or_extend_it(tmp_path):
    assert yaml.safe_load(block("README.md", "upstream:")) == MINIMAL
    values = yaml.safe_load(block("docs/kubernetes.md", "YOUR_REGISTRY"))
    assert values["config"] == MINIMAL
    assert "YOUR_REGISTRY/sordino" in str(render(values))

    checks = yaml.safe_load(block("docs/treatments.md", "max_age"))
    config = MINIMAL | {"decision": MINIMAL["decision"] | checks["decision"], "mode": "enforce"}
    config |= yaml.safe_load(block("docs/on-call.md", "enforce_share"))
    forwarding = yaml.safe_load(block("docs/connections.md", "trusted:"))["sordino"]["config"]
    config |= forwarding | {"upstream": MINIMAL["upstream"] | forwarding["upstream"]}
    assert "updated_at" in checked(config, tmp_path)
    verifying = yaml.safe_load(block("docs/safeguard.md", "mode: verify"))
    verifying["decision"] = MINIMAL["decision"] | verifying["decision"]
    assert "verify" in checked(MINIMAL | verifying, tmp_path)
    assert "10.42.0.0/16" in str(render({"config": config}))


def test_the_snippets_for_routes_protobuf_and_shapes_are_parts_of_the_example_configs():
    def holds(whole, part):
        values = whole.values() if isinstance(whole, dict) else []
        return matches(whole, part) or any(holds(value, part) for value in values)

    def matches(whole, part):
        if not (isinstance(whole, dict) and isinstance(part, dict)):
            return whole == part
        return all(matches(whole.get(key), value) for key, value in part.items())

    files = ["config/routes.yaml", "examples/decision-service/sordino-rpc.yaml"]
    files += re.findall(r"\(\.\./(config/\w+\.yaml)\)", (ROOT / "docs/shapes.md").read_text())
    examples = [yaml.safe_load((ROOT / file).read_text()) for file in files]
    snippets = blocks("docs/routes.md", "yaml") + blocks("docs/protobuf.md", "yaml")
    for snippet in snippets + blocks("docs/shapes.md", "yaml"):
        assert any(holds(example, yaml.safe_load(snippet)) for example in examples), snippet


@pytest.mark.parametrize("version", HELMS)
def test_the_diffs_for_a_chart_of_ones_own_give_a_pod_with_the_sidecar(version, tmp_path):
    def applied(diff):
        return "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != "-")

    dependency, template = map(applied, blocks("docs/kubernetes.md", "diff"))
    values = yaml.safe_load(block("docs/kubernetes.md", "YOUR_REGISTRY"))
    values["ports"]["proxyName"] = ""
    chart = tmp_path / "ads"
    (chart / "templates").mkdir(parents=True)
    (tmp_path / "sordino").symlink_to(ROOT)
    (chart / "Chart.yaml").write_text(f"apiVersion: v2\nname: ads\nversion: 1.0.0\n{dependency}")
    (chart / "values.yaml").write_text(json.dumps({"sordino": values}))
    start = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: ads}\nspec:\n"
    (chart / "templates/deployment.yaml").write_text(start + template)
    output([HELMS[version], "dependency", "update", chart])
    pod = containers(by_kind(output([HELMS[version], "template", chart])))
    assert pod.keys() == {"sordino", "app"} and "preStop" in pod["app"]["lifecycle"]
    assert pod["app"]["ports"] == [{"name": "http", "containerPort": 8080}]


def test_the_one_line_for_a_service_skips_the_guard_only_behind_sordino():
    documented = re.findall(r"(?m)^\| `(sordino-\w+)`", (ROOT / "docs/treatments.md").read_text())
    for headers, expected in [([], ["a body"]), (documented, [])]:
        guarded = []
        names = {"request": SimpleNamespace(headers=headers), "guard": guarded.append}
        exec(block("docs/treatments.md", "guard(body)"), names | {"body": "a body"})  # noqa: S102
        assert guarded == expected


def test_each_metric_is_documented(service, proxy, decide):
    sordino = proxy(service().port)
    decide(sordino.port, ["{}"])
    page = HTTP.get(f"http://127.0.0.1:{sordino.admin}/metrics").text
    names = re.findall(r"# TYPE sordino_(\w+)", page)
    docs = (ROOT / "docs/telemetry.md").read_text()
    assert names and [name for name in names if f"`{name}`" not in docs] == []


@every_page
def test_each_command_and_config_has_a_test(page):
    sources = "".join(path.read_text() for path in ROOT.glob("tests/e2e/test_*.py"))
    name = re.escape(f'"{page}"')
    languages = re.findall(rf'blocks\(\s*{name},\s*"(\w+)"', sources)
    parts = [part for _, part in re.findall(rf"""block\(\s*{name},\s*(["'])(.+?)\1""", sources)]
    for language, text in fenced(page):
        assert language in ["text", *languages] or any(part in text for part in parts), text


@every_page
def test_the_commands_in_its_sentences_exist(page):
    reference = (ROOT / "docs/commands.md").read_text()
    helps = dict(re.findall(r"(?s)## sordino (\w+)\n(.*?)\n```\n", reference))
    prose = re.sub(r"(?s)```.*?```", "", (ROOT / page).read_text())
    for code in re.findall(r"`([^`]+)`", prose):
        if command := re.search(r"(?:^|/)sordino (\w+)|^(\w+) --", code):
            name = command[1] or command[2]
            assert name in helps or not command[1], code
            flags = re.findall(r"--[a-z-]+", code[command.start() :]) if name in helps else []
            assert all(flag in helps[name] for flag in flags), code
        elif script := re.match(r"(?:\.ci|benches|config|docs|fuzz|tests)/\S+", code):
            assert (ROOT / script[0]).exists(), code


@every_page
def test_each_link_leads_somewhere(page):
    page = ROOT / page
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
