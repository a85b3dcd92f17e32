"""The example service after a release that has retired `pod_3`, and refuses it."""

from fastapi import HTTPException

import service
from service import app  # noqa: F401

decide = service.guard_and_decide


def refuse_or_decide(body, annotated):
    if "pod_3" in (body.posteriors or {}):
        raise HTTPException(422, "unknown action pod_3")
    return decide(body, annotated)


service.guard_and_decide = refuse_or_decide
