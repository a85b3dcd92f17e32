"""A service with one endpoint for each shape. Usage: shaped.py fastapi|grpcio PORT"""

import sys
from concurrent.futures import ThreadPoolExecutor

from bandit import by_position, choose, warn


def pair(entry):
    return (entry["alpha"], entry["beta"]) if "alpha" in entry else None


def candidates(body):
    given = body.get("posteriors", {})
    return {name: pair(given.get(name, {})) for name in body["candidates"]}


STATES = {
    "candidates": candidates,
    "inline": lambda body: {item["id"]: pair(item) for item in body["items"]},
    "columns": lambda body: by_position(
        body.get("alphas", []), body.get("state", {}).get("betas", [])
    ),
}


def decide(shape, body):
    return {"action": choose(body["request_id"], body["policy_variant"], STATES[shape](body))}


def over_fastapi(port):
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()

    @app.post("/quote")
    async def quote(body: dict):
        device = body.get("context", {}).get("device")
        if device is None:
            warn()
        return {"price": len(device or "unknown")}

    @app.post("/{shape}")
    async def any_shape(shape: str, body: dict):
        return decide(shape, body)

    uvicorn.run(app, port=port, log_level="error")


def over_grpcio(port):
    import grpc
    from google.protobuf.json_format import MessageToDict

    schema = grpc.protos("shapes.proto")

    def method(shape):
        def call(request, context):
            body = MessageToDict(request, preserving_proto_field_name=True)
            return schema.Decision(**decide(shape, body)).SerializeToString()

        parse = getattr(schema, f"{shape.title()}Request").FromString
        return grpc.unary_unary_rpc_method_handler(call, parse)

    methods = {shape.title(): method(shape) for shape in STATES}
    handler = grpc.method_handlers_generic_handler("shapes.Shapes", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    {"fastapi": over_fastapi, "grpcio": over_grpcio}[sys.argv[1]](int(sys.argv[2]))
