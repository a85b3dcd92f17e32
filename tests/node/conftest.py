"""One node for all tests, and a namespace for each."""

import itertools

import pytest

from app import App
from cluster import kubectl, restricted_namespace
from harness import eventually
from node import PATIENCE, ready_node

EVENT_COLUMNS = (
    "custom-columns=FIRST:.firstTimestamp,LAST:.lastTimestamp,COUNT:.count,"
    "OBJECT:.involvedObject.name,MESSAGE:.message"
)
_numbers = itertools.count()


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    with ready_node(tmp_path_factory.mktemp("node")):
        yield


@pytest.fixture
def app(node, request):
    def is_empty():
        return kubectl("get", "pods", "--all-namespaces", "--output=name") == ""

    eventually("the last test's pods have gone", is_empty, PATIENCE, pause=1)
    app = App(f"test-{next(_numbers)}")
    restricted_namespace(app.namespace)
    failed_before = request.session.testsfailed
    yield app
    if request.session.testsfailed > failed_before:
        print(app.kubectl("get", "events", "--sort-by=.lastTimestamp", f"--output={EVENT_COLUMNS}"))
    app.kubectl("delete", "deployments", "--all")
