"""A service that logs a warning for each request that has a surplus field or lacks one.

It serves FastAPI's app, and on GRPC_PORT a gRPC method whose `type_url` is deprecated.
"""

import logging
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
from fastapi import FastAPI, Request
from google.protobuf.type_pb2 import Field

logging.basicConfig(filename=os.environ["WARNINGS"])
app = FastAPI()


@app.get("/search")
def search(request: Request, q: str):
    if "ignore_throttled" in request.query_params:
        logging.getLogger("search").warning("[ignore_throttled] is deprecated")
    if "accept-version" not in request.headers:
        logging.getLogger("search").warning("no Accept-Version; assuming 0.4")
    return {"hits": q}


def describe(field, _):
    if field.type_url:
        logging.getLogger("fields").warning("type_url is deprecated")
    return Field(name=field.name.upper())


method = grpc.unary_unary_rpc_method_handler(describe, Field.FromString, Field.SerializeToString)
handler = grpc.method_handlers_generic_handler("t.Fields", {"Describe": method})
server = grpc.server(ThreadPoolExecutor(2), [handler])
server.add_insecure_port(f"127.0.0.1:{os.environ['GRPC_PORT']}")
server.start()
