"""The example service as an ordinary one would answer: with an id, a time and a fresh sample."""

import time
import uuid

from fastapi import FastAPI

import service

app = FastAPI()


@app.post("/v1/decide")
async def decide(body: service.DecisionRequest):
    # The example seeds its sample with the request's id.
    decision_id = str(uuid.uuid4())
    decision = service.guard_and_decide(body.model_copy(update={"request_id": decision_id}), False)
    return decision.model_dump() | {
        "request_id": body.request_id,
        "id": decision_id,
        "at": int(time.time()),
    }
