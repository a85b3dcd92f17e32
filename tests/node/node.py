"""Runs the node that tests/node/build made. Its addresses are those of guest/init."""

import json
import os
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

from cluster import SERVICE_RANGE, control_plane, items, kubectl
from harness import eventually, output, running

HOST, GUEST, POD_RANGE = "10.200.0.1", "10.200.0.2", "10.201.0.0/24"
SHELL_PORT = 2222
# Long enough for an emulated CPU on a busy host.
PATIENCE = 600


def shell(script):
    """Runs a script on the node, and gives what it printed."""
    with socket.create_connection((GUEST, SHELL_PORT), timeout=PATIENCE) as connection:
        connection.sendall(f"{script}\nexit\n".encode())
        return connection.makefile().read()


def connect_the_guest():
    assert output(["ip", "route"]) == "", "the node needs a network namespace with no route out"
    for command in [
        "tuntap add tap0 mode tap",
        f"address add {HOST}/24 dev tap0",
        "link set tap0 up",
        f"route add {POD_RANGE} via {GUEST}",
        f"route add {SERVICE_RANGE} via {GUEST}",
    ]:
        output(["ip", *command.split()])


def qemu(built, console):
    kernel_flags = "root=/dev/nvme0n1 rw init=/init console=ttyS0 quiet"
    kernel_flags += " mitigations=off tsc=reliable panic=-1"
    return [
        built / "qemu",
        *["-nodefaults", "-no-reboot", "-display", "none", "-smp", "2", "-m", "3072"],
        *["-accel", "tcg,thread=multi", "-cpu", "qemu64,+rdrand"],
        *["-kernel", built / "kernel", "-append", kernel_flags, "-serial", f"file:{console}"],
        *["-drive", f"file={built}/disk,format=raw,if=none,id=disk,cache=unsafe,snapshot=on"],
        *["-device", "nvme,drive=disk,serial=disk"],
        *["-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no"],
        *["-device", "virtio-net-pci,netdev=net,romfile="],
    ]


@contextmanager
def name_server(directory):
    """Stands in for the cluster's DNS: dnsmasq, with a name for each Service."""
    hosts, done = directory / "hosts", threading.Event()
    hosts.mkdir()

    def follow_the_services():
        while not done.wait(2):
            listed = json.loads(kubectl("get", "services", "--all-namespaces", "--output=json"))
            line = "{spec[clusterIP]} {metadata[name]}.{metadata[namespace]}.svc.cluster.local\n"
            (directory / "next").write_text("".join(line.format(**it) for it in listed["items"]))
            (directory / "next").replace(hosts / "services")

    flags = ["--keep-in-foreground", "--conf-file=", "--pid-file=", "--user=root", "--no-resolv"]
    flags += ["--no-hosts", f"--hostsdir={hosts}", "--local=/#/", f"--listen-address={HOST}"]
    follower = threading.Thread(target=follow_the_services)
    with running(["dnsmasq", *flags]):
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()


@contextmanager
def ready_node(directory):
    connect_the_guest()
    console = directory / "console.log"
    with (
        running(qemu(Path(os.environ["NODE"]), console)) as guest,
        control_plane(directory, HOST),
    ):

        def takes_pods():
            assert guest.poll() is None, f"the guest stopped:\n{console.read_text()}"
            return any(not node["spec"].get("taints") for node in items("nodes", "default"))

        eventually("the node is ready", takes_pods, PATIENCE, pause=2)
        yield
