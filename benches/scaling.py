"""Whether time and memory grow in proportion to the input, for each job that takes a large one."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import EXAMPLE, HTTP, SORDINO, Command, eventually, free_port, sidecar
from measure import SPREAD, hardware, peak_mib, spread, table, timed

ROUNDS = 9


def status(directory: Path) -> Callable[[int], Command]:
    """Each pod has the same problem and one of its own, with callers of its own."""
    with ExitStack() as stack:
        pod = stack.enter_context(sidecar(EXAMPLE / "sordino.yaml", free_port()))
        url = f"http://127.0.0.1:{pod.admin}/status.json"
        document = eventually(
            "some history", lambda: (it := HTTP.get(url).json())["history"] and it
        )
    document["history"] = document["history"][:1] * 300
    [problem] = document["problems"]

    def documents(pods: int) -> Iterator[str]:
        for name in map(str, range(pods)):
            shared = problem | {"callers": [{"name": name, "count": 1}]}
            yield json.dumps(
                document | {"pod": name, "problems": [shared, shared | {"variant": name}]}
            )

    def command(pods: int) -> Command:
        path = directory / f"status-{pods}.json"
        path.write_text("\n".join(documents(pods)))
        return [SORDINO, "status", path]

    return command


def inject(directory: Path, as_one_list: bool = False) -> Callable[[int], Command]:
    """Each workload has a Service, a policy and a monitor, and gains a ConfigMap and a monitor."""
    config = {"upstream": {"url": "http://127.0.0.1:8000"}}
    values = directory / "values.json"
    values.write_text(
        json.dumps({"config": config, "liveReload": True, "podMonitor": {"enabled": True}})
    )

    def objects(name: str) -> Iterator[dict[str, object]]:
        labels = {"team": "ads", "app": name}
        app = {"name": "app", "ports": [{"name": "http", "containerPort": 8000}]}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [app]}}
        selector, ports = {"matchLabels": labels}, [{"name": "web", "port": 8000}]
        for version, kind, spec in [
            ("apps/v1", "Deployment", {"selector": selector, "template": template}),
            ("v1", "Service", {"selector": labels, "ports": ports}),
            (
                "networking.k8s.io/v1",
                "NetworkPolicy",
                {"podSelector": selector, "ingress": [{"ports": [{"port": 8000}]}]},
            ),
            (
                "monitoring.coreos.com/v1",
                "ServiceMonitor",
                {"selector": selector, "endpoints": [{"port": "web"}]},
            ),
        ]:
            yield {
                "apiVersion": version,
                "kind": kind,
                "metadata": {"name": name, "labels": labels},
                "spec": spec,
            }

    def command(workloads: int) -> Command:
        found = [it for number in range(workloads) for it in objects(f"app-{number}")]
        documents = [{"kind": "List", "items": found}] if as_one_list else found
        path = directory / f"manifests-{workloads}.yaml"
        path.write_text("\n---\n".join(map(json.dumps, documents)))
        return ["sh", "-c", 'exec "$0" inject --values "$1" <"$2"', SORDINO, values, path]

    return command


def main() -> None:
    rows = []
    jobs: list[tuple[str, Callable[[Path], Callable[[int], Command]], tuple[int, int], int]] = [
        ("`status`, pods", status, (400, 4000), 1),
        ("`inject`, workloads", inject, (400, 4000), 0),
        ("`inject`, in one JSON list", partial(inject, as_one_list=True), (400, 4000), 0),
    ]
    with tempfile.TemporaryDirectory() as directory:
        for job, make, sizes, exit_status in jobs:
            command = make(Path(directory))
            small, large = map(command, sizes)
            times = [(timed(small, exit_status), timed(large, exit_status)) for _ in range(ROUNDS)]
            rows.append(
                [
                    f"{job}: {sizes[0]:,} and {sizes[1]:,}",
                    spread([1000 * first for first, _ in times], 0),
                    spread([second / first for first, second in times], 1),
                    f"{peak_mib(small):.0f} and {peak_mib(large):.0f}",
                ]
            )
    print(f"{hardware()}. {ROUNDS} rounds. {SPREAD}")
    table(["", "the smaller, ms", "the larger ÷ the smaller", "peak RSS, MiB"], rows)


if __name__ == "__main__":
    main()
