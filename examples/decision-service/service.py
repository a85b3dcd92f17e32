"""An ad-load decision service with the guard that caused the incident.

    uvicorn service:app --port 8000 --no-access-log

GUARD picks the guard's form: `original` (the default), `removed`, or `trusting`, which leaves the
judgement to sordino.
"""

import logging
import os
import random
import sys
from typing import Literal

import structlog
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Counter, generate_latest
from pydantic import BaseModel, PositiveFloat

GUARD = os.environ.get("GUARD", "original")
if GUARD not in ("original", "removed", "trusting"):
    sys.exit(f"GUARD is {GUARD!r}; it must be original, removed or trusting")

Action = Literal["no_ad", "pod_1", "pod_2", "pod_3"]
COOLDOWN_SECONDS: dict[Action, int] = {"no_ad": 0, "pod_1": 300, "pod_2": 600, "pod_3": 900}
ALL_ACTIONS = frozenset(COOLDOWN_SECONDS)
FIXED_POLICIES: dict[str, Action] = {"fixed_v1": "pod_1", "fixed_v2": "pod_2", "holdout": "no_ad"}

# structlog's JSON lines, through the standard library's logging, to stdout.
logging.basicConfig(format="%(message)s", stream=sys.stdout, level=logging.INFO)
structlog.configure(
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.stdlib.add_logger_name,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.JSONRenderer(),
    ],
    logger_factory=structlog.stdlib.LoggerFactory(),
    wrapper_class=structlog.stdlib.BoundLogger,
    cache_logger_on_first_use=True,
)
log = structlog.get_logger("decision")
POSTERIORS_MISSING = Counter(
    "posteriors_missing", "Actions that came with no posterior.", ["segment", "action", "version"]
)


class Posterior(BaseModel):
    alpha: PositiveFloat
    beta: PositiveFloat


# What a learned policy assumes of an action that it is told nothing about.
FALLBACK = Posterior(alpha=1, beta=1)


class DecisionRequest(BaseModel):
    request_id: str
    segment_id: str
    policy_variant: str
    posteriors: dict[str, Posterior] | None = None


class Batch(BaseModel):
    requests: list[DecisionRequest]


class Decision(BaseModel):
    request_id: str
    action: Action
    cooldown_seconds: int


def guard(body: DecisionRequest) -> None:
    """Meant for callers that send some posteriors, it also fires for those that send none."""
    missing = ALL_ACTIONS.difference(body.posteriors or ())
    if missing:
        log.warning(
            "posteriors missing",
            request_id=body.request_id,
            segment=body.segment_id,
            version=body.policy_variant,
            missing=sorted(missing),
        )
        for action in missing:
            POSTERIORS_MISSING.labels(body.segment_id, action, body.policy_variant).inc()


def thompson(body: DecisionRequest) -> Action:
    """Seeded by the request's id, so that one request always gets one answer."""
    draws = random.Random(body.request_id)
    posteriors = body.posteriors or {}

    def draw(action: Action) -> float:
        posterior = posteriors.get(action, FALLBACK)
        return draws.betavariate(posterior.alpha, posterior.beta)

    return max(COOLDOWN_SECONDS, key=draw)


def guard_and_decide(body: DecisionRequest, annotated: bool) -> Decision:
    if GUARD == "original" or (GUARD == "trusting" and not annotated):
        guard(body)

    if body.policy_variant.startswith("thompson_"):
        action = thompson(body)
    else:
        action = FIXED_POLICIES.get(body.policy_variant, "no_ad")
    return Decision(
        request_id=body.request_id, action=action, cooldown_seconds=COOLDOWN_SECONDS[action]
    )


app = FastAPI()


@app.post("/v1/decide")
async def decide(body: DecisionRequest, request: Request) -> Decision:
    return guard_and_decide(body, GUARD == "trusting" and "sordino-posteriors" in request.headers)


@app.post("/v1/decide-batch")
async def decide_batch(batch: Batch, request: Request) -> list[Decision]:
    annotated = "sordino-posteriors" in request.headers
    return [guard_and_decide(body, annotated) for body in batch.requests]


@app.get("/healthz")
async def healthz() -> str:
    return "ok"


@app.get("/metrics")
async def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
