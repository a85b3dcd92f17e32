"""`suggest` and `check` with the description that FastAPI serves."""

import json
import subprocess
from enum import StrEnum

import pytest
import yaml
from fastapi import FastAPI
from pydantic import BaseModel, Field

from harness import SORDINO, output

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
