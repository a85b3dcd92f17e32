"""The same service and the same guard over Twirp, Connect and gRPC, beside its JSON endpoints.

    GRPC_ADDRESS=127.0.0.1:8001 uvicorn rpc:app --port 8000 --no-access-log

Twirp and Connect share the HTTP port. gRPC has its own, and is off without GRPC_ADDRESS.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from connectrpc.compat import google_protobuf_codecs
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from connectrpc.server import ConnectASGIApplication, Endpoint
from fastapi import FastAPI
from twirp.asgi import TwirpASGIApp
from twirp.base import Endpoint as TwirpEndpoint
from twirp.server import TwirpServer

import service

# It is compiled on import, so no generated code is kept.
adload: Any = grpc.protos("adload.proto")
SERVICE = "ads.v1.AdLoad"


def decide(message: Any) -> Any:
    actions = {number: name.lower() for name, number in adload.Action.items()}
    posteriors = {
        actions.get(entry.action, str(entry.action)): service.Posterior(
            alpha=entry.alpha, beta=entry.beta
        )
        for entry in message.posteriors
    }
    request = service.DecisionRequest(
        request_id=message.request_id,
        segment_id=message.segment_id,
        policy_variant=message.policy_variant,
        posteriors=posteriors,
    )
    decision = service.guard_and_decide(request, annotated=False)
    return adload.Decision(**decision.model_dump() | {"action": decision.action.upper()})


def decide_batch(message: Any) -> Any:
    return adload.Decisions(decisions=map(decide, message.requests))


METHODS = {
    "Decide": (decide, adload.DecideRequest, adload.Decision),
    "DecideBatch": (decide_batch, adload.DecideBatchRequest, adload.Decisions),
}


def handler(function: Callable[[Any], Any], position: int = 0) -> Callable[..., Awaitable[Any]]:
    """Each framework passes a context beside the message, which is at `position`."""

    async def handle(*arguments: Any) -> Any:
        return function(arguments[position])

    return handle


def twirp_app() -> Any:
    server = TwirpServer(service=None)
    server._prefix = f"/twirp/{SERVICE}"
    server._endpoints = {
        name: TwirpEndpoint(SERVICE, name, handler(function, 1), request, response)
        for name, (function, request, response) in METHODS.items()
    }
    twirp = TwirpASGIApp()
    twirp.add_service(server)
    return twirp


class ConnectApp(ConnectASGIApplication[None]):
    @property
    def path(self) -> str:
        return f"/{SERVICE}"


def connect_method(name: str) -> MethodInfo[Any, Any]:
    _, request, response = METHODS[name]
    return MethodInfo(
        name=name,
        service_name=SERVICE,
        input=request,
        output=response,
        idempotency_level=IdempotencyLevel.UNKNOWN,
        stream_type=StreamType.UNARY,
    )


def connect_app() -> Any:
    endpoints = {
        f"/{SERVICE}/{name}": Endpoint.unary(
            connect_method(name),
            handler(function),
        )
        for name, (function, _, _) in METHODS.items()
    }
    return ConnectApp(service=None, endpoints=lambda _: endpoints, codecs=google_protobuf_codecs())


@asynccontextmanager
async def serving_grpc(_: FastAPI) -> AsyncIterator[None]:
    methods = {
        name: grpc.unary_unary_rpc_method_handler(
            handler(function), request.FromString, response.SerializeToString
        )
        for name, (function, request, response) in METHODS.items()
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE, methods)])
    server.add_insecure_port(os.environ["GRPC_ADDRESS"])
    await server.start()
    yield
    await server.stop(5)


# With no description of its own, /openapi.json is that of the service mounted below.
app = FastAPI(lifespan=serving_grpc if "GRPC_ADDRESS" in os.environ else None, openapi_url=None)
app.mount("/twirp", twirp_app())
app.mount(f"/{SERVICE}", connect_app())
app.mount("/", service.app)
