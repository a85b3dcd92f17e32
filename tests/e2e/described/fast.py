"""Prints the description that the installed FastAPI generates for a small decision service."""

import json
from enum import StrEnum

from fastapi import FastAPI
from pydantic import BaseModel, Field

Action = StrEnum("Action", ["no_ad", "pod_1"])


class Posterior(BaseModel):
    alpha: float = Field(gt=0)
    beta: float = Field(gt=0)


class Request(BaseModel):
    policy_variant: str
    posteriors: dict[str, Posterior] | None = None


class Decision(BaseModel):
    action: Action


app = FastAPI(servers=[{"url": "/ads"}])


@app.post("/v1/decide")
def decide(request: Request) -> Decision: ...


print(json.dumps(app.openapi()))
