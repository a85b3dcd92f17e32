"""The command lines of the tests' own servers and clients."""

import sys
from pathlib import Path

HERE = Path(__file__).parent


def node(role, port):
    return ["node", HERE / "peer.mjs", role, str(port)]


def grpcio(port, *options):
    """Each option is a channel argument, as NAME=NUMBER."""
    return [sys.executable, HERE / "grpc_peer.py", str(port), *options]
