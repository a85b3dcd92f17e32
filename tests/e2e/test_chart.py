"""The chart lints and renders under Helm 3 and 4, and refuses what is wrong."""

import json

import pytest
import yaml

from charts import FORMS, HELMS, MONITORING, containers, helm, render
from harness import EXAMPLE, ROOT, SORDINO, output

CHART = ROOT / "charts/sordino"


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_lints_and_renders(version, form):
    helm(version, "lint", "--strict", values=FORMS[form] | MONITORING)
    manifests = render(FORMS[form] | MONITORING, version=version)
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    assert manifests["Service"] == render(FORMS["disabled"])["Service"]
    assert ("initContainers" in pod) == form.startswith("native")
    assert ("ConfigMap" in manifests) == form.endswith("live")

    target = manifests["Service"]["spec"]["ports"][0]["targetPort"]
    owner = containers(manifests)["app" if form == "disabled" else "sordino"]
    assert owner["ports"][0]["containerPort"] == target
    if form == "disabled":
        assert "sordino" not in json.dumps(manifests)
    else:
        scraped = manifests["PodMonitor"]["spec"]
        labels = manifests["Deployment"]["spec"]["template"]["metadata"]["labels"]
        assert scraped["selector"]["matchLabels"].items() <= labels.items()
        assert scraped["podMetricsEndpoints"][0]["port"] == owner["ports"][1]["name"]


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"nativeSideCar": False}, "nativeSideCar"),
        ({"config": {"decision": {"variants": {"holdout": {"treatement": "fill"}}}}}, "treatement"),
        ({"config": {"mode": "enforced"}}, "mode"),
        ({"config": {"upstream": {"url": "http://127.0.0.1:8080"}}}, "move the app"),
    ],
)
def test_a_mistake_fails_at_once_and_is_named(version, values, named):
    with pytest.raises(RuntimeError, match=named):
        render(values, version=version)


@pytest.mark.parametrize("version", HELMS)
def test_alone_it_lints_and_renders_nothing(version):
    output([HELMS[version], "lint", "--strict", CHART])
    assert output([HELMS[version], "template", CHART]).strip() == ""


@pytest.mark.parametrize("example", sorted((ROOT / "config").glob("*.yaml")), ids=lambda p: p.name)
def test_a_config_file_passes_through_the_values_verbatim(example, tmp_path):
    config = yaml.safe_load(example.read_text())
    config.setdefault("limits", {})["max_body_bytes"] = 1048576
    values = json.dumps({"liveReload": True, "config": config})
    rendered = output([HELMS["helm4"], "template", CHART, "--values=-"], input=values)
    text = yaml.safe_load(rendered)["data"]["config.yaml"]
    assert yaml.safe_load(text) == config
    (tmp_path / "config.yaml").write_text(text)
    output([SORDINO, "check", "--config", tmp_path / "config.yaml"])


def test_suggested_values_render():
    values = yaml.safe_load(output([SORDINO, "suggest", "--helm", EXAMPLE / "traffic.jsonl"]))
    pod = render(values["sordino"])["Deployment"]["spec"]["template"]
    assert yaml.safe_load(pod["metadata"]["annotations"]["sordino/config"])["mode"] == "observe"


def test_the_values_schema_and_the_versions_follow_the_binary():
    schema = json.loads(output([SORDINO, "schema"]))
    del schema["$schema"]
    values_schema = json.loads((CHART / "values.schema.json").read_text())
    assert values_schema["properties"]["config"]["then"] == schema, "run config/update-schemas"
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert output([SORDINO, "--version"]) == f"sordino {version}\n"

    limits = containers(render({}))["sordino"]["resources"]["limits"]
    buffered = schema["properties"]["limits"]["properties"]["max_buffered_bytes"]["default"]
    assert "cpu" not in limits
    assert int(limits["memory"].removesuffix("Mi")) >= 4 * int(buffered.removesuffix("MiB"))


def test_before_kubernetes_1_30_the_app_sleeps_by_a_command():
    app = containers(render({}, "--kube-version=1.29.0"))["app"]
    assert app["lifecycle"] == {"preStop": {"exec": {"command": ["sleep", "10"]}}}


@pytest.mark.parametrize("version", HELMS)
def test_the_released_values_still_render_and_their_config_loads(version, tmp_path):
    defaults, example = (
        yaml.safe_load((ROOT / f"tests/released/{name}-values.yaml").read_text())
        for name in ["chart", "example"]
    )
    values = defaults | example["sordino"] | {"liveReload": True}
    manifests = render(values, version=version)
    [config] = manifests["ConfigMap"]["data"].values()
    assert yaml.safe_load(config)["decision"] == example["sordino"]["config"]["decision"]
    (tmp_path / "config.yaml").write_text(config)
    output([SORDINO, "check", "--config", tmp_path / "config.yaml"])
    assert containers(manifests)["sordino"]["resources"] == defaults["resources"]


@pytest.mark.parametrize("version", HELMS)
def test_routes_with_an_inline_schema_pass_through_the_values(version, tmp_path):
    routes = yaml.safe_load((ROOT / "config/routes.yaml").read_text())["routes"]
    manifests = render({"config": {"routes": routes}}, version=version)
    annotations = manifests["Deployment"]["spec"]["template"]["metadata"]["annotations"]
    (tmp_path / "config.yaml").write_text(annotations["sordino/config"])
    assert "/twirp/ads.v1.AdLoad/Decide" in output(
        [SORDINO, "check", "-c", tmp_path / "config.yaml"]
    )
    with pytest.raises(RuntimeError, match="sorce"):
        render({"config": {"routes": {"rpc": {"protobuf": {"method": "m", "sorce": ""}}}}})
