"""The example service after a release in which every variant decides by any posteriors it gets."""

import service
from service import app  # noqa: F401

decide = service.guard_and_decide


def decide_by_posteriors(body, annotated):
    decision = decide(body, annotated)
    if body.posteriors:
        decision.action = service.thompson(body)
    return decision


service.guard_and_decide = decide_by_posteriors
