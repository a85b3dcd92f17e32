"""The example service with a costlier guard, which formats its line RENDERINGS times more."""

import os

import structlog

import service
from service import app  # noqa: F401

RENDERINGS = int(os.environ["RENDERINGS"])
render, guard = structlog.processors.JSONRenderer(), service.guard


def heavy_guard(body: service.DecisionRequest) -> None:
    if missing := service.ALL_ACTIONS.difference(body.posteriors or ()):
        for _ in range(RENDERINGS):
            render(None, "warning", {"request_id": body.request_id, "missing": sorted(missing)})
    guard(body)


service.guard = heavy_guard
