"""What the services of test_shapes.py share: a noisy guard, and a choice that needs all the state."""

import os
import random

ACTIONS = ["no_ad", "pod_1", "pod_2"]


def warn():
    os.write(1, b"state missing\n")


def choose(request_id, variant, states):
    """`states` has each action's alpha and beta, or None."""
    if None in states.values():
        warn()
    draws = random.Random(request_id)
    if variant.startswith("fixed"):
        return draws.choice(list(states))
    return max(states, key=lambda action: draws.betavariate(*states[action]))


def by_position(alphas, betas):
    given = dict(zip(ACTIONS, zip(alphas, betas, strict=True), strict=False))
    return {action: given.get(action) for action in ACTIONS}
