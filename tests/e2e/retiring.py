"""A decision service that refuses the action that RETIRED names. Usage: retiring.py KIND PORT

KIND is `fastapi`, or how grpcio refuses: `abort` or `set_code`. For each request it prints the
variant and the number of posteriors.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum

ACTIONS = [it for it in ["no_ad", "pod_1", "pod_2", "pod_3"] if it != os.environ.get("RETIRED")]


def tell(variant, posteriors):
    os.write(1, f"{variant} {len(posteriors)}\n".encode())


def over_fastapi(port):
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel, model_validator

    action = StrEnum("Action", ACTIONS)

    class Decision(BaseModel):
        policy_variant: str
        posteriors: dict[action, dict] = {}

        @model_validator(mode="before")
        @classmethod
        def arrive(cls, body):
            tell(body["policy_variant"], body.get("posteriors", {}))
            return body

    app = FastAPI()

    @app.post("/v1/decide")
    async def decide(request: Decision):
        return {"action": "no_ad"}

    uvicorn.run(app, port=port, log_level="error")


def over_grpcio(port, kind):
    import grpc

    adload = grpc.protos("adload.proto")

    def decide(request, context):
        tell(request.policy_variant, request.posteriors)
        names = [adload.Action.Name(entry.action) for entry in request.posteriors]
        for name in (name for name in names if name.lower() not in ACTIONS):
            if kind == "abort":
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"unknown action {name}")
            context.set_code(grpc.StatusCode.INVALID_ARGUMENT)
            context.set_details(f"unknown action {name}")
        return adload.Decision(request_id="r").SerializeToString()

    method = grpc.unary_unary_rpc_method_handler(decide, adload.DecideRequest.FromString)
    handler = grpc.method_handlers_generic_handler("ads.v1.AdLoad", {"Decide": method})
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    if sys.argv[1] == "fastapi":
        over_fastapi(int(sys.argv[2]))
    else:
        over_grpcio(int(sys.argv[2]), sys.argv[1])
