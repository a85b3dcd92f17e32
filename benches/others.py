"""Starts nginx, HAProxy and Envoy with the configs in ./peers."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import free_port, running
from measure import ACTIONS

CONFIGS = Path(__file__).parent / "peers"
LUA_MODULES = ["ndk_http", "ngx_http_lua"]
FILL = 'access_by_lua_block { require("fill")() }'
FORWARDED_FOR = "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;"
PRIORS = {action: {"alpha": 1, "beta": 1} for action in ACTIONS}
MERGE = {"action": "MERGE", "body_format": {"json_format": {"posteriors": PRIORS}}}
TRANSFORM = "- " + json.dumps(
    {
        "name": "transform",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.transform.v3.TransformConfig",
            "request_transformation": {"body_transformation": MERGE},
        },
    }
)

# A pid and a port.
Started = tuple[int, int]


@contextmanager
def peer(name: str, upstream: str, directory: Path, core: int) -> Iterator[Started]:
    """`name` begins with `Envoy`, `HAProxy`, `relay` or `nginx`, and its other words say how."""
    port = free_port()
    templates = {"Envoy": "envoy.yaml", "HAProxy": "haproxy.cfg", "relay": "relay.cfg"}
    template = templates.get(name.split(",")[0], "nginx.conf")
    modules = [f"load_module /usr/lib/nginx/modules/{it}_module.so;" for it in LUA_MODULES]
    text = (CONFIGS / template).read_text()
    for key, value in {
        "PORT": str(port),
        "UPSTREAM": upstream,
        "UPSTREAM_PORT": upstream.rpartition(":")[2],
        "HTTP2": "http2" if "grpc" in name or "HTTP/2" in name else "",
        "HEADER": "" if "no header" in name else FORWARDED_FOR,
        # nginx has to close an idle connection before the service does, or it may lose a request.
        "KEEP_ALIVE": "2s" if "uvicorn" in name else "1h",
        "FILTER": TRANSFORM if "filling" in name else "",
        "DIRECTORY": str(directory),
        "MODULES": "\n".join(modules) if "Lua" in name else "",
        "TREATMENT": FILL if "Lua" in name else "proxy_request_buffering off;",
    }.items():
        text = text.replace(f"@{key}@", value)
    path = directory / f"{port}-{template}"
    path.write_text(text)
    # nginx's worker is not root, and has to reach the Lua module.
    directory.chmod(0o755)
    shutil.copy(CONFIGS / "fill.lua", directory)
    command = ["nginx", "-e", "stderr", "-c"] if "nginx" in name else ["haproxy", "-f"]
    if name.startswith("Envoy"):
        command = ["envoy", "--concurrency", "1", "--disable-hot-restart", "-l", "error", "-c"]
    env = {"LUA_PATH": f"{directory}/?.lua;;"}
    with running([*command, path], port, env=env, core=core) as process:
        yield process.pid, port
