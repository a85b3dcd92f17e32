"""The chart lints and renders under Helm 3 and 4, and refuses what is wrong."""

import json
import re
import shutil

import pytest
import yaml

from charts import (
    CHART,
    EXAMPLE_CHART,
    FORMS,
    HELMS,
    MONITORING,
    RELEASED_CHART,
    by_kind,
    containers,
    dashboard,
    environment,
    helm,
    inject,
    render,
    with_dependency,
)
from cluster import kubectl
from harness import EXAMPLE, ROOT, SORDINO, output


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize("form", FORMS)
def test_each_form_lints_and_renders(version, form):
    helm(version, "lint", "--strict", values=FORMS[form] | MONITORING)
    manifests = render(FORMS[form] | MONITORING, version=version)
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    assert manifests["Service"] == render(FORMS["disabled"])["Service"]
    assert ("initContainers" in pod) == form.startswith("native")
    assert ("ConfigMap" in manifests) == form.endswith("live")

    app = pod["containers"][0]
    assert app["name"] == "app"
    target = manifests["Service"]["spec"]["ports"][0]["targetPort"]
    assert app["ports"] == [{"name": target, "containerPort": 8000 if form == "disabled" else 8080}]
    if form == "disabled":
        assert "sordino" not in json.dumps(manifests)
    else:
        scraped = manifests["PodMonitor"]["spec"]
        labels = manifests["Deployment"]["spec"]["template"]["metadata"]["labels"]
        assert scraped["selector"]["matchLabels"].items() <= labels.items()
        [admin] = containers(manifests)["sordino"]["ports"]
        assert scraped["podMetricsEndpoints"][0]["port"] == admin["name"]


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"nativeSideCar": False}, "nativeSideCar"),
        ({"config": {"decision": {"variants": {"holdout": {"treatement": "fill"}}}}}, "treatement"),
        ({"config": {"mode": "enforced"}}, "mode"),
        ({"config": {"upstream": {"url": "http://127.0.0.1:8080"}}}, "move the app"),
        ({"networkPolicy": {"enabled": True}}, "otherPorts must be"),
        (
            {"config": {"decision": {"protobuf": {"method": "S/M", "source": "x" * 300_000}}}},
            "liveReload",
        ),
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
    defaults = yaml.safe_load((ROOT / "tests/released/chart-values.yaml").read_text())
    example = yaml.safe_load((RELEASED_CHART / "values.yaml").read_text())
    values = defaults | example["sordino"] | {"liveReload": True}
    manifests = render(values, version=version, chart=RELEASED_CHART)
    target = manifests["Service"]["spec"]["ports"][0]["targetPort"]
    assert containers(manifests)["sordino"]["ports"][0] == {
        "name": "sordino",
        "containerPort": target,
    }
    [config] = manifests["ConfigMap"]["data"].values()
    assert yaml.safe_load(config)["decision"] == example["sordino"]["config"]["decision"]
    (tmp_path / "config.yaml").write_text(config)
    output([SORDINO, "check", "--config", tmp_path / "config.yaml"])
    assert containers(manifests)["sordino"]["resources"] == defaults["resources"]


@pytest.mark.parametrize("version", HELMS)
def test_every_value_of_the_latest_release_keeps_its_meaning(version):
    values = yaml.safe_load((ROOT / "tests/released/values.yaml").read_text())["sordino"]
    manifests = render(values, version=version)
    pod = manifests["Deployment"]["spec"]["template"]
    assert yaml.safe_load(pod["metadata"]["annotations"]["sordino/config"]) == values["config"]
    sidecar = containers(manifests)["sordino"]
    assert all(sidecar[key] == values[key] for key in ["resources", "securityContext"])
    assert {"PodMonitor", "PrometheusRule", "dashboard"} < manifests.keys()
    assert "sordino/config" in inject((EXAMPLE / "manifests.yaml").read_text(), values)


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


def edited_example(directory, replacements):
    chart = shutil.copytree(with_dependency(EXAMPLE_CHART), directory / "chart")
    for name, (old, new) in replacements.items():
        assert old in (chart / name).read_text()
        (chart / name).write_text((chart / name).read_text().replace(old, new))
    return chart


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize("context", [".", ".Values.sordino", ".Subcharts.other"])
@pytest.mark.parametrize("template", ["container", "volumes", "podAnnotations", "appLifecycle"])
def test_the_wrong_context_fails_the_render(version, context, template, tmp_path):
    wrong = (f'"sordino.{template}" $sordino', f'"sordino.{template}" {context}')
    chart = edited_example(tmp_path, {"templates/deployment.yaml": wrong})
    with pytest.raises(RuntimeError, match="pass .Subcharts.sordino"):
        output([HELMS[version], "template", chart])


@pytest.mark.parametrize("version", HELMS)
def test_under_an_alias_the_names_are_valid(version, tmp_path):
    replacements = {
        "Chart.yaml": ("condition: sordino.enabled", "alias: sordinoEu"),
        "values.yaml": ("sordino:\n", "sordinoEu:\n  liveReload: true\n"),
        "templates/deployment.yaml": (".Subcharts.sordino", ".Subcharts.sordinoEu"),
    }
    text = output([HELMS[version], "template", "ads", edited_example(tmp_path, replacements)])
    assert by_kind(text)["ConfigMap"]["metadata"]["name"] == "ads-sordinoeu"


@pytest.mark.parametrize("version", HELMS)
def test_no_user_is_pinned_and_a_hung_sidecar_gets_a_short_grace(version):
    for values in [{}, {"securityContext": {"runAsUser": None}}]:
        sidecar = containers(render(values, version=version))["sordino"]
        assert sidecar["securityContext"].get("runAsUser") is None
        assert sidecar["securityContext"]["runAsNonRoot"]
        assert sidecar["livenessProbe"]["terminationGracePeriodSeconds"] == 2


def test_extra_variables_are_merged():
    extra = {"TEAM": "ads", "OTEL_RESOURCE_ATTRIBUTES": "team=$(TEAM)", "K8S_POD_NAME": "mine"}
    values = {"extraEnv": [{"name": name, "value": value} for name, value in extra.items()]}
    sidecar = containers(render(values))["sordino"]
    assert len(environment(sidecar)) == len(sidecar["env"])
    assert environment(sidecar)["OTEL_RESOURCE_ATTRIBUTES"] == (
        "k8s.pod.name=mine,k8s.namespace.name=prod,k8s.node.name=node-1,team=ads"
    )


@pytest.mark.parametrize(
    ("repository", "image"),
    [("team/sordino", "mirror.test/team/sordino:1"), ("own.test/sordino", "own.test/sordino:1")],
)
def test_the_global_registry_applies_unless_the_repository_names_one(repository, image):
    values = {"image": {"registry": "default.test", "repository": repository, "tag": "1"}}
    manifests = render(values, parent={"global": {"imageRegistry": "mirror.test"}})
    assert containers(manifests)["sordino"]["image"] == image


def test_two_releases_share_nothing_in_grafana():
    one, other = (render(MONITORING, release=release) for release in ["ads", "bids"])
    assert one["dashboard"]["data"].keys() != other["dashboard"]["data"].keys()
    assert all(dashboard(one)[key] != dashboard(other)[key] for key in ["uid", "title"])
    assert dashboard(render({"dashboard": {"enabled": True, "uid": "sordino"}}))["uid"] == "sordino"


def test_the_alerts_find_the_series_of_a_renamed_monitor(tmp_path):
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(render(MONITORING).values()))
    (tmp_path / "kustomization.yaml").write_text("namePrefix: eu-\nresources: [all.yaml]")
    manifests = by_kind(kubectl("kustomize", tmp_path))
    assert manifests["PodMonitor"]["metadata"]["name"] == "eu-ads-sordino"
    [job] = manifests["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["relabelings"]
    rules = manifests["PrometheusRule"]["spec"]["groups"][0]["rules"]
    assert all(f'{job["targetLabel"]}="{job["replacement"]}"' in rule["expr"] for rule in rules)


def test_the_collectors_headers_are_only_in_a_secret():
    manifests = render({"config": {"tracing": {"headers": {"authorization": "Bearer key"}}}})
    assert manifests.pop("Secret")["stringData"] == {"headers": "authorization=Bearer%20key"}
    assert "Bearer" not in json.dumps(manifests)


def test_the_changelogs_steps_take_the_earlier_example_to_todays_with_endpoints_throughout():
    def leads_to_sordino(service, pods):
        ports = [port for it in containers(pods).values() for port in it["ports"]]
        target = service["Service"]["spec"]["ports"][0]["targetPort"]
        return {port["name"]: port["containerPort"] for port in ports}.get(target, target) == 8080

    [flag] = re.findall(r"`(--set targetPort=\d+)`", (ROOT / "CHANGELOG.md").read_text())
    earlier, between, today = (
        render({}, chart=RELEASED_CHART),
        render({}, *flag.split()),
        render({}),
    )
    assert not leads_to_sordino(today, earlier)
    for old, new in [(earlier, between), (between, today)]:
        assert leads_to_sordino(new, old) and leads_to_sordino(new, new)
