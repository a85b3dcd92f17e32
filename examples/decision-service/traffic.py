"""Made-up traffic for the service: mostly fixed, some learned, a few real anomalies.

python traffic.py 1000 > traffic.jsonl
"""

import json
import random
import sys
from collections.abc import Iterator

ACTIONS = ["no_ad", "pod_1", "pod_2", "pod_3"]

# Its weight, the variant, and the actions that the caller sends.
MIX = [
    (500, "fixed_v1", []),
    (250, "fixed_v2", []),
    (50, "holdout", []),
    (188, "thompson_v1", ACTIONS),
    (6, "thompson_v1", ACTIONS[:3]),
    (4, "thompson_v1", []),
    (2, "thompson_v1", [*ACTIONS[:3], "pod_33"]),
]


def bodies(count: int) -> Iterator[str]:
    draws = random.Random(48)
    picks = draws.choices(MIX, [weight for weight, _, _ in MIX], k=count)
    for number, (_, variant, actions) in enumerate(picks):
        body: dict[str, object] = {
            "request_id": f"r-{number}",
            "segment_id": draws.choice(["de", "fr", "gb", "us"]),
            "policy_variant": variant,
        }
        if actions:
            body["posteriors"] = {
                action: {"alpha": draws.randint(1, 40), "beta": draws.randint(1, 40)}
                for action in actions
            }
        yield json.dumps(body, separators=(",", ":"))


if __name__ == "__main__":
    print("\n".join(bodies(int(sys.argv[1]))))
