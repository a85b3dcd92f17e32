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
    decision = MINIMAL["decision"] | {"fields": {"decision": "action"}}
    assert values["config"] == MINIMAL | {"mode": "verify", "decision": decision}
    assert "YOUR_REGISTRY/sordino" in str(render(values))

    checks = yaml.safe_load(block("docs/requests.md", "max_age"))
    config = MINIMAL | {"decision": MINIMAL["decision"] | checks["decision"], "mode": "enforce"}
    config |= yaml.safe_load(block("docs/on-call.md", "enforce_share"))
    forwarding = yaml.safe_load(block("docs/limits.md", "trusted:"))["sordino"]["config"]
    config |= forwarding | {"upstream": MINIMAL["upstream"] | forwarding["upstream"]}
    assert "updated_at" in checked(config, tmp_path)
    verifying = yaml.safe_load(block("docs/on-call.md", "mode: verify"))
    verifying["decision"] = MINIMAL["decision"] | verifying["decision"]
    assert "verify" in checked(MINIMAL | verifying, tmp_path)
    assert "only forwards" in checked(
        yaml.safe_load(block("docs/configuration.md", "url")), tmp_path
    )
    assert "10.42.0.0/16" in str(render({"config": config}))


def test_the_snippets_that_describe_requests_are_parts_of_the_example_configs():
    def holds(whole, part):
        values = whole.values() if isinstance(whole, dict) else []
        return matches(whole, part) or any(holds(value, part) for value in values)

    def matches(whole, part):
        if not (isinstance(whole, dict) and isinstance(part, dict)):
            return whole == part
        return all(matches(whole.get(key), value) for key, value in part.items())

    files = ["config/routes.yaml", "examples/decision-service/sordino-rpc.yaml"]
    files += re.findall(r"\(\.\./(config/\w+\.yaml)\)", (ROOT / "docs/requests.md").read_text())
    examples = [yaml.safe_load((ROOT / file).read_text()) for file in files]
    tested_above = block("docs/requests.md", "max_age")
    for snippet in set(blocks("docs/requests.md", "yaml")) - {tested_above}:
        assert any(holds(example, yaml.safe_load(snippet)) for example in examples), snippet


def apply(diff, chart):
    """The diff's first line names its file. An ellipsis separates its parts."""
    heading, rest = diff.split("\n", 1)
    file = chart / re.search(r"# ([\w/.]+)", heading)[1]
    text = file.read_text()
    for part in rest.split(" …\n"):
        lines = part.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert old in text, old
        text = text.replace(old, new) if old else text + new
    file.write_text(text)


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize("has_its_own", [False, True])
def test_the_diffs_work_on_a_chart_from_helm_create(version, has_its_own, tmp_path):
    chart = tmp_path / "ads"
    output([HELMS[version], "create", chart])
    (tmp_path / "sordino").symlink_to(ROOT)
    for diff in blocks("docs/kubernetes.md", "diff"):
        apply(diff, chart)
    output([HELMS[version], "dependency", "update", chart])
    values = {"sordino": yaml.safe_load(block("docs/kubernetes.md", "YOUR_REGISTRY"))}
    values["sordino"]["ports"]["proxyName"] = ""
    if has_its_own:
        values |= {"podAnnotations": {"a": "b"}, "volumes": [{"name": "a", "emptyDir": {}}]}

    def helm(*arguments):
        return output([HELMS[version], *arguments, "ads", chart, "-f-"], input=json.dumps(values))

    manifests = by_kind(helm("template"))
    template, pod = manifests["Deployment"]["spec"]["template"], containers(manifests)
    own = ["a"] if has_its_own else []
    assert [*template["metadata"]["annotations"]] == ["sordino/config", *own]
    volumes = [volume["name"] for volume in template["spec"]["volumes"]]
    assert volumes == ["sordino-config", "sordino-run", *own]
    assert pod.keys() == {"sordino", "ads"} and "preStop" in pod["ads"]["lifecycle"]
    assert pod["ads"]["ports"] == [{"name": "http", "containerPort": 8080, "protocol": "TCP"}]
    assert pod["ads"]["readinessProbe"]["httpGet"]["port"] == 8000


def test_the_one_line_for_a_service_skips_the_guard_only_behind_sordino():
    documented = re.findall(r"(?m)^\| `(sordino-\w+)`", (ROOT / "docs/requests.md").read_text())
    for headers, expected in [([], ["a body"]), (documented, [])]:
        guarded = []
        names = {"request": SimpleNamespace(headers=headers), "guard": guarded.append}
        exec(block("docs/requests.md", "guard(body)"), names | {"body": "a body"})  # noqa: S102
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
    sources = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    name = re.escape(f'"{page}"')
    languages = re.findall(rf'blocks\(\s*{name},\s*"(\w+)"', sources)
    parts = [part for _, part in re.findall(rf"""block\(\s*{name},\s*(["'])(.+?)\1""", sources)]
    for language, text in fenced(page):
        assert language in ["text", "mermaid", *languages] or any(part in text for part in parts), (
            text
        )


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
