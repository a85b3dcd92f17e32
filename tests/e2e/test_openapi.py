"""`suggest` and `check` with the descriptions that real frameworks generate."""

import json
import subprocess
import sys
from enum import StrEnum
from pathlib import Path

import pytest
import yaml
from fastapi import FastAPI
from pydantic import BaseModel, Field

from charts import TOOLS
from harness import HTTP, SORDINO, free_port, output, running

ACTIONS = ["no_ad", "pod_1", "pod_2", "pod_3"]


def description(actions=ACTIONS, least=0.5, default=2, keys_are_actions=True):
    action = StrEnum("Action", actions)

    class Posterior(BaseModel):
        alpha: float = Field(default, ge=least)
        beta: float = Field(default, ge=least)

    class Request(BaseModel):
        request_id: str
        policy_variant: str
        arms: dict[action if keys_are_actions else str, Posterior] | None = None

    class Decision(BaseModel):
        choice_action: action

    app = FastAPI()

    @app.post("/v2/choose")
    def choose(request: Request) -> Decision: ...

    @app.post("/v2/reward")
    def reward(request: Decision): ...

    return json.dumps(app.openapi())


@pytest.fixture
def traffic(tmp_path):
    body = {"request_id": "r-1", "segment_id": "de"}
    bodies = [body | {"policy_variant": f"fixed_v{n % 2}"} for n in range(200)]
    (tmp_path / "traffic.jsonl").write_text("\n".join(map(json.dumps, bodies)))
    return tmp_path / "traffic.jsonl"


def check(config, source):
    command = [SORDINO, "check", f"--config={config}", f"--openapi={source}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def test_the_example_services_description_leaves_nothing_to_assume(service, traffic, tmp_path):
    origin = f"http://127.0.0.1:{service().port}"
    text = output([SORDINO, "suggest", f"--openapi={origin}/openapi.json", traffic])
    config = yaml.safe_load(text)
    assert config["decision"]["fields"]["decision"] == "action"
    assert "ASSUMED" not in text and config["upstream"]["url"] == origin
    assert config["decision"]["paths"] == ["/v1/decide"]
    assert config["decision"]["actions"] == ACTIONS
    (tmp_path / "sordino.yaml").write_text(text)
    assert check(tmp_path / "sordino.yaml", f"{origin}/openapi.json")[0] == 0


@pytest.mark.parametrize("keys_are_actions", [True, False])
def test_check_finds_each_change_to_the_service(keys_are_actions, traffic, tmp_path):
    config, source = tmp_path / "sordino.yaml", tmp_path / "openapi.json"
    source.write_text(description(keys_are_actions=keys_are_actions))
    flags = [f"--openapi={source}", "--upstream=http://127.0.0.1:8000"]
    config.write_text(output([SORDINO, "suggest", *flags, traffic]))
    decision = yaml.safe_load(config.read_text())["decision"]
    assert "ASSUMED" not in config.read_text()
    assert (decision["paths"], decision["fields"]["posteriors"]) == (["/v2/choose"], "arms")
    assert (decision["actions"], decision["prior"]) == (ACTIONS, {"alpha": 2, "beta": 2})
    assert check(config, source)[0] == 0

    for change, cause in [
        ({"actions": ACTIONS[:-1]}, "no action `pod_3`"),
        ({"actions": [*ACTIONS, "pod_4"]}, "the action `pod_4`, which the config lacks"),
        ({"least": 3, "default": 3}, "would refuse what fill writes"),
    ]:
        source.write_text(description(keys_are_actions=keys_are_actions, **change))
        status, printed = check(config, source)
        assert status == 1 and cause in printed, printed


def by_fastapi(python):
    return output([python, Path(__file__).with_name("described") / "fast.py"])


def by_springdoc():
    port = free_port()
    settings = [f"port={port}", "address=127.0.0.1", "servlet.context-path=/ads"]
    command = ["java", "-jar", TOOLS / "spring/target/ads.jar"]
    with running([*command, *(f"--server.{it}" for it in settings)], port):
        return HTTP.get(f"http://127.0.0.1:{port}/ads/v3/api-docs", timeout=60).text


GENERATORS = {
    "FastAPI": lambda: by_fastapi(sys.executable),
    "FastAPI 0.95": lambda: by_fastapi(TOOLS / "fastapi-old/bin/python"),
    "NestJS": lambda: output(["node", TOOLS / "nest/nest.js"]),
    "springdoc": by_springdoc,
}


@pytest.mark.release
@pytest.mark.parametrize("generator", GENERATORS)
def test_each_generators_description_is_read(generator, traffic, tmp_path):
    config, source = tmp_path / "sordino.yaml", tmp_path / "openapi.json"
    source.write_text(GENERATORS[generator]())
    suggested = yaml.safe_load(output([SORDINO, "suggest", f"--openapi={source}", traffic]))
    decision = suggested["decision"]
    assert (decision["paths"], decision["actions"]) == (["/ads/v1/decide"], ["no_ad", "pod_1"])
    assert (decision["prior"], decision["fields"]["decision"]) == (
        {"alpha": 1, "beta": 1},
        "action",
    )

    for change, expected, words in [
        ({}, 0, "agrees"),
        ({"prior": {"alpha": 0.5, "beta": 0.5}}, 0, "agrees"),
        ({"prior": {"alpha": 0, "beta": 1}}, 1, "would refuse what fill writes"),
        ({"prior": {"alpha": 1}}, 1, '"beta" is a required property'),
        ({"actions": ["no_ad", "pod_1", "pod_2"]}, 1, "no action `pod_2`"),
    ]:
        config.write_text(json.dumps(suggested | {"decision": decision | change}))
        status, printed = check(config, source)
        assert status == expected and words in printed, printed
