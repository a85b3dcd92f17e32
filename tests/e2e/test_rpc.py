"""Real gRPC, Connect and Twirp clients and servers, with the binary between them."""

import json
import socket
import threading
from collections import Counter
from contextlib import suppress

import grpc
import pytest
import yaml
from connectrpc.client import ConnectClientSync
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from google.protobuf import json_format
from twirp.client import TwirpClient
from twirp.context import Context
from twirp.exceptions import TwirpServerException

import traffic
from harness import EXAMPLE, HTTP, log_lines, samples, sidecar

adload = grpc.protos("adload.proto")
SERVICE = "ads.v1.AdLoad"
RESPONSES = {"Decide": adload.Decision, "DecideBatch": adload.Decisions}
BODIES = [json.loads(body) for body in traffic.bodies(2000)]


def message(body):
    # The mistyped action becomes a number that the enum lacks.
    entries = body.get("posteriors", {}).items()
    posteriors = [{"action": 9 if name == "pod_33" else name.upper(), **it} for name, it in entries]
    return adload.DecideRequest(**body | {"posteriors": posteriors})


class Refused(Exception):
    """It has the code that the client's own kind of error gave."""


def over_grpc(compression):
    def client(port, stack):
        channel = stack.enter_context(
            grpc.insecure_channel(f"127.0.0.1:{port}", compression=compression)
        )

        def call(method, request):
            stub = channel.unary_unary(
                f"/{SERVICE}/{method}",
                type(request).SerializeToString,
                RESPONSES[method].FromString,
            )
            try:
                return stub(request)
            except grpc.RpcError as error:
                raise Refused(error.code().name.lower(), error.details()) from None

        return call

    return client


def over_connect(codec, **options):
    def client(port, stack):
        connect = stack.enter_context(
            ConnectClientSync(f"http://127.0.0.1:{port}", codec=codec, **options)
        )

        def call(method, request):
            info = MethodInfo(
                name=method,
                service_name=SERVICE,
                input=type(request),
                output=RESPONSES[method],
                idempotency_level=IdempotencyLevel.UNKNOWN,
                stream_type=StreamType.UNARY,
            )
            try:
                return connect.execute_unary(request=request, method=info)
            except ConnectError as error:
                raise Refused(error.code.name.lower(), error.message) from None

        return call

    return client


def over_twirp(port, stack):
    twirp = TwirpClient(f"http://127.0.0.1:{port}", timeout=30)

    def call(method, request):
        url, response = f"/twirp/{SERVICE}/{method}", RESPONSES[method]
        try:
            return twirp._make_request(
                url=url, ctx=Context(), request=request, response_obj=response
            )
        except TwirpServerException as error:
            raise Refused(error.code.value, error.message) from None

    return call


def over_twirp_json(port, stack):
    def call(method, request):
        body = json_format.MessageToDict(request, use_integers_for_enums=True)
        response = HTTP.post(f"http://127.0.0.1:{port}/twirp/{SERVICE}/{method}", json=body)
        if response.status_code != 200:
            raise Refused(response.json()["code"], response.json()["msg"])
        return json_format.Parse(response.text, RESPONSES[method]())

    return call


CLIENTS = {
    "grpc": over_grpc(None),
    "grpc-gzip": over_grpc(grpc.Compression.Gzip),
    "connect": over_connect(google_protobuf_binary_codec(), send_compression=None),
    "connect-json-gzip": over_connect(google_protobuf_json_codec()),
    "twirp": over_twirp,
    "twirp-json": over_twirp_json,
}


def assert_same_counts(service_port, sordino):
    expected, counted = Counter(), Counter()
    for labels, value in samples(service_port, "posteriors_missing_total"):
        expected[labels["version"], labels["segment"], labels["action"]] += value
    for labels, value in samples(sordino.admin, "sordino_missing_posteriors_total"):
        counted[labels["variant"], labels["segment"], labels["action"].lower()] += value
    assert counted == expected and expected
    assert sordino.metric("uninspected_total") == 0


@pytest.mark.parametrize(
    "protocol",
    [
        pytest.param(name, marks=[] if name in {"grpc", "connect"} else pytest.mark.release)
        for name in CLIENTS
    ],
)
def test_no_warning_no_other_answer_and_no_lost_count(rpc_service, stack, protocol):
    messages = list(map(message, BODIES))
    calls = [("Decide", request) for request in messages]
    calls += [
        ("DecideBatch", adload.DecideBatchRequest(requests=messages[n : n + 20]))
        for n in range(0, 400, 20)
    ]
    (alone_http, alone, alone_log), (_, behind, behind_log) = (
        rpc_service(protocol),
        rpc_service(protocol),
    )
    sordino = stack.enter_context(sidecar(EXAMPLE / "sordino-rpc.yaml", behind))

    direct, through = (CLIENTS[protocol](port, stack) for port in [alone, sordino.port])
    assert [through(*call) for call in calls] == [direct(*call) for call in calls]
    assert len(log_lines(alone_log, "posteriors missing")) > 1900
    assert log_lines(behind_log, "posteriors missing") == []
    assert_same_counts(alone_http, sordino)
    assert [sordino.metric("requests_total", route=name) for name in ["rpc", "rpc_batch"]] == [
        2000,
        400,
    ]


def test_batches_of_json_are_quieted_too(service, stack):
    alone, behind = service(), service()
    sordino = stack.enter_context(sidecar(EXAMPLE / "sordino-rpc.yaml", behind.port))
    for start in range(0, len(BODIES), 50):
        batch = {"requests": BODIES[start : start + 50]}
        direct, through = (
            HTTP.post(f"http://127.0.0.1:{port}/v1/decide-batch", json=batch)
            for port in [alone.port, sordino.port]
        )
        assert (through.status_code, through.text) == (200, direct.text)
    assert behind.warnings() == 0
    assert_same_counts(alone.port, sordino)


@pytest.mark.parametrize("protocol", CLIENTS)
def test_each_client_knows_a_rejection_a_time_out_and_a_crash(stack, tmp_path, protocol):
    config = yaml.safe_load((EXAMPLE / "sordino-rpc.yaml").read_text())
    config["upstream"]["timeout"] = "300ms"
    config["decision"]["variants"]["thompson_*"]["treatment"] = "reject"
    (tmp_path / "sordino.yaml").write_text(json.dumps(config))
    (tmp_path / "adload.proto").write_bytes((EXAMPLE / "adload.proto").read_bytes())
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    sordino = stack.enter_context(sidecar(tmp_path / "sordino.yaml", silent.getsockname()[1]))

    def refusal(variant):
        with pytest.raises(Refused) as refused:
            CLIENTS[protocol](sordino.port, stack)(
                "Decide", adload.DecideRequest(policy_variant=variant)
            )
        return refused.value.args

    lacking = "sordino: The posteriors lack these actions: NO_AD,POD_1,POD_2,POD_3."
    assert refusal("thompson_v1") == ("invalid_argument", lacking)
    assert refusal("fixed_v1") == (
        "deadline_exceeded",
        "sordino: The service did not answer in time.",
    )

    def hang_up():
        with suppress(OSError):
            while True:
                silent.accept()[0].close()

    threading.Thread(target=hang_up, daemon=True).start()
    assert refusal("fixed_v1")[0] == "unavailable"
