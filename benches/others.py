"""Starts nginx, HAProxy and Envoy with the configs in ./peers."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import free_port, running

CONFIGS = Path(__file__).parent / "peers"
LUA_MODULES = ["ndk_http", "ngx_http_lua"]
FILL = 'access_by_lua_block { require("fill")() }'

# A pid and a port.
Started = tuple[int, int]


@contextmanager
def peer(name: str, upstream: str, directory: Path, core: int) -> Iterator[Started]:
    """`name` is `Envoy`, `HAProxy`, `relay`, or `nginx` with any of `Lua` and `grpc` in it."""
    port = free_port()
    templates = {"Envoy": "envoy.yaml", "HAProxy": "haproxy.cfg", "relay": "relay.cfg"}
    template = templates.get(name, "nginx.conf")
    modules = [f"load_module /usr/lib/nginx/modules/{it}_module.so;" for it in LUA_MODULES]
    text = (CONFIGS / template).read_text()
    for key, value in {
        "PORT": str(port),
        "UPSTREAM": upstream,
        "UPSTREAM_PORT": upstream.rpartition(":")[2],
        "HTTP2": "http2" if "grpc" in name else "",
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
    if name == "Envoy":
        command = ["envoy", "--concurrency", "1", "--disable-hot-restart", "-l", "error", "-c"]
    env = {"LUA_PATH": f"{directory}/?.lua;;"}
    with running([*command, path], port, env=env, core=core) as process:
        yield process.pid, port
