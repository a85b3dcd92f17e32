"""The Python service and the proxy, as fixtures."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
import yaml

from harness import EXAMPLE, SORDINO, free_port, log_lines, running, sidecar, uvicorn
from troubled import troubled_app

pytest_plugins = ["on_call"]


@dataclass
class Service:
    port: int
    log: Path

    def warnings(self):
        return len(log_lines(self.log, "posteriors missing"))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def service(stack, tmp_path):
    def start(guard="original", *arguments):
        port = free_port()
        log = tmp_path / f"service-{port}.log"
        stdout = stack.enter_context(log.open("wb"))
        stack.enter_context(running(uvicorn(port, *arguments), port, stdout, {"GUARD": guard}))
        return Service(port, log)

    return start


@pytest.fixture
def app(stack):
    """Starts the troubled app, and gives its port and its process."""

    def start(*arguments, port=None):
        port = port or free_port()
        return port, stack.enter_context(running(troubled_app(port, *arguments), port))

    return start


@pytest.fixture(params=["direct", "behind sordino"])
def front(request, proxy):
    """Gives the port at which callers reach a service's port. Both must pass the same test."""
    if request.param == "direct":
        return lambda port, **_: port
    return lambda port, **sections: proxy(port, **sections).port


@pytest.fixture
def config(tmp_path):
    """Writes the example's config, with keys of its sections replaced."""

    def write(**sections):
        document = yaml.safe_load((EXAMPLE / "sordino.yaml").read_text())
        for name, keys in sections.items():
            document[name] = document.get(name, {}) | keys if isinstance(keys, dict) else keys
        path = tmp_path / f"config-{free_port()}.yaml"
        path.write_text(json.dumps(document))
        return path

    return write


@pytest.fixture
def proxy(stack, config, tmp_path):
    """Its log is `sordino.log` in `tmp_path`."""

    def start(service, /, env=None, program=(SORDINO,), host="127.0.0.1", **sections):
        stdout = stack.enter_context((tmp_path / "sordino.log").open("ab"))
        return stack.enter_context(
            sidecar(config(**sections), service, program, host=host, stdout=stdout, env=env)
        )

    return start


@pytest.fixture
def decide():
    """Posts bodies over one connection, and gives each status and answer."""

    def post(port, bodies, headers=None):
        url = f"http://127.0.0.1:{port}/v1/decide"
        headers = {"content-type": "application/json"} | (headers or {})
        with httpx.Client(trust_env=False, timeout=30) as client:
            responses = [client.post(url, content=body, headers=headers) for body in bodies]
        return [(response.status_code, response.text) for response in responses]

    return post


@pytest.fixture
def rpc_service(stack, tmp_path):
    """Gives its HTTP port, the port that `protocol` uses, and its log."""

    def start(protocol):
        port, grpc_port = free_port(), free_port()
        log, env = tmp_path / f"{port}.log", {"GRPC_ADDRESS": f"127.0.0.1:{grpc_port}"}
        stdout = stack.enter_context(log.open("wb"))
        stack.enter_context(running(uvicorn(port, module="rpc"), port, stdout, env))
        return port, grpc_port if "grpc" in protocol else port, log

    return start
