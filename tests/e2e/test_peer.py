"""A caller on another host gains nothing by sordino. That host is a network namespace."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import HTTP, SORDINO, eventually, free_port, log_lines, nginx, output, running
from on_call import screenshots
from troubled import troubled_app

# This host's address and the other's, in each network.
NETWORKS = {
    "IPv4": ("10.77.0.1", "10.77.0.2"),
    "IPv6": ("fd77::1", "fd77::2"),
    "public": ("203.0.113.1", "203.0.113.2"),
    "reserved": ("240.1.0.1", "240.1.0.2"),
    "global IPv6": ("2001:db8:0:1::1", "2001:db8:0:1::2"),
}
# Addresses of the other host that lie in none of this host's networks.
FOREIGN = ["198.51.100.7", "35.191.3.7", "2001:db8:0:2::7", "2001:db8:7::7"]
CLAIMS = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Proto": "https"}


def bracketed(address):
    return f"[{address}]" if ":" in address else address


@pytest.fixture(scope="module")
def elsewhere():
    """The start of a command that runs on the other host."""
    assert output(["ip", "route"]) == "", "this needs a network namespace with no route out"
    with running(["unshare", "--net", "sleep", "infinity"]) as holder:
        own, other = "/proc/self/ns/net", f"/proc/{holder.pid}/ns/net"
        eventually("the namespace", lambda: os.readlink(own) != os.readlink(other))
        there = ["nsenter", f"--net={other}"]
        output(f"ip link add here type veth peer name there netns {holder.pid}".split())
        for side, (prefix, link) in enumerate([([], "here"), (there, "there")]):
            for addresses in NETWORKS.values():
                address = addresses[side]
                rest = [f"{address}/64", "nodad"] if ":" in address else [f"{address}/24"]
                output([*prefix, "ip", "address", "add", *rest, "dev", link])
            output([*prefix, "ip", "link", "set", link, "up"])
        output([*there, "ip", "link", "set", "lo", "up"])
        for address in FOREIGN:
            gateway = NETWORKS["IPv6" if ":" in address else "IPv4"][1]
            output([*there, "ip", "address", "add", address, "dev", "lo"])
            output(["ip", "route", "add", address, "via", gateway])
        yield there
        output(["ip", "link", "delete", "here"])


@pytest.fixture
def get(elsewhere):
    """Gives the status and the body of a request from the other host."""

    def request(network, port, path, headers=None, source=None):
        url = f"http://{bracketed(NETWORKS[network][0])}:{port}{path}"
        flags = [flag for pair in (headers or {}).items() for flag in ["--header", ": ".join(pair)]]
        flags += ["--interface", source] if source else []
        curl = ["curl", "--silent", "--noproxy", "*", "--write-out", "%{http_code}", *flags, url]
        text = output([*elsewhere, *curl])
        return int(text[-3:]), json.loads(text[:-3]) if text.startswith("{") else text[:-3]

    return request


def gunicorn(bind, app="app"):
    options = [f"--bind={bind}", f"--pythonpath={Path(__file__).parent}", "--log-level=critical"]
    return [sys.executable, "-m", "gunicorn", *options, f"guarded:{app}"]


@pytest.fixture
def behind(proxy, stack):
    """Starts a server and a sidecar that listens on every address, and waits for both."""

    def start(command, url, env=None, **sections):
        stack.enter_context(running(command))
        sordino = proxy(url, env=env, host="", **{"mode": "observe"} | sections)
        eventually("the service is up", lambda: sordino.metric("upstream_up"))
        return sordino

    return start


@pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])
@pytest.mark.parametrize(
    ("network", "loopback", "peer"),
    [
        ("IPv4", "127.0.0.1", "10.77.0.1"),
        ("IPv6", "::1", "fd77::1"),
        ("IPv6", "127.0.0.1", "127.0.0.6"),
        ("public", "127.0.0.1", "203.0.113.1"),
    ],
)
def test_a_stranger_is_not_localhost_and_is_not_believed(
    server, network, loopback, peer, get, behind, stack
):
    def command(host, port):
        if server == "gunicorn":
            return gunicorn(f"{bracketed(host)}:{port}")
        return troubled_app(port, f"--host={host}")

    (own, other), direct, port = NETWORKS[network], free_port(), free_port()
    stack.enter_context(running(command(own, direct)))
    sordino = behind(command(loopback, port), f"http://{bracketed(loopback)}:{port}")
    eventually(
        "the other is up", lambda: str(direct) in output(["ss", "--listening", "--tcp", "-n"])
    )
    for port, expected in [(direct, other), (sordino.port, peer)]:
        _, seen = get(network, port, "/peer", CLAIMS)
        assert (seen["host"], seen["scheme"]) == (expected, "http")
        if server == "gunicorn":
            assert get(network, port, "/debug")[0] == 403
            assert get(network, port, "/x/peer", {"SCRIPT_NAME": "/x"})[1]["root"] == ""


@pytest.mark.parametrize("how", ["source", "::1", "unix"])
def test_where_a_stranger_arrives_as_localhost_none_of_its_claims_do(how, get, behind, tmp_path):
    port = free_port()
    bind = {"source": f"127.0.0.1:{port}", "::1": f"[::1]:{port}", "unix": f"unix:{tmp_path}/s"}[
        how
    ]
    settings = {"source": "127.0.0.1"} if how == "source" else {}
    url = bind if how == "unix" else f"http://{bind}"
    sordino = behind(gunicorn(bind), url, upstream=settings, outsiders="serve")
    _, seen = get("IPv4", sordino.port, "/x/peer", CLAIMS | {"SCRIPT_NAME": "/x"})
    assert (seen["scheme"], seen["root"]) == ("http", "")


def test_an_app_that_counts_one_hop_sees_the_client_of_an_ingress_in_a_private_network(get, behind):
    port = free_port()
    sordino = behind(gunicorn(f"0.0.0.0:{port}", "proxied"), port)
    through_ingress = (200, {"host": "192.0.2.1", "scheme": "https", "root": ""})
    for network, target in [("IPv4", port), ("IPv4", sordino.port), ("IPv6", sordino.port)]:
        assert get(network, target, "/peer", CLAIMS) == through_ingress
    assert get("public", sordino.port, "/peer", CLAIMS)[1]["host"] == NETWORKS["public"][1]


@pytest.fixture
def allowlist(stack, tmp_path):
    """The port of an nginx that admits only this host and the private networks."""
    port = free_port()
    allowed = "".join(f"allow {it};" for it in ["127.0.0.0/8", "::1", "10.0.0.0/8", "fc00::/7"])
    rules = f"location / {{ {allowed} deny all; try_files /x @ok; }} location @ok {{ return 200; }}"
    server = f"server {{ listen {port}; listen [::]:{port}; {rules} }}"
    stack.enter_context(nginx(tmp_path, server, port))
    return port


@pytest.mark.parametrize(
    ("network", "source", "status"),
    [
        ("IPv4", None, 200),
        ("IPv6", None, 200),
        ("IPv4", "198.51.100.7", 403),
        ("IPv4", "35.191.3.7", 403),
        ("IPv6", "2001:db8:7::7", 403),
        ("global IPv6", "2001:db8:7::7", 403),
        ("public", None, 403),
    ],
)
def test_an_allowlist_admits_whom_it_admits_directly(
    network, source, status, allowlist, get, proxy
):
    sordino = proxy(allowlist, host="", mode="observe")
    for port in [allowlist, sordino.port]:
        assert get(network, port, "/admin", source=source)[0] == status


def test_a_refused_outsider_is_told_the_remedies_and_is_counted_logged_and_shown(
    allowlist, get, proxy, watch, tmp_path
):
    sordino = proxy(allowlist, host="")
    _, refusal = get("IPv4", sordino.port, "/", source="35.191.3.7")
    assert "forwarded.trusted" in refusal["detail"] and "outsiders: serve" in refusal["detail"]
    assert sordino.metric("requests_refused_total", reason="outsider") == 1
    lines = eventually("the line", lambda: log_lines(tmp_path / "sordino.log", "outsider_refused"))
    assert "35.191.3.7" in lines[0]["error"]
    page = watch(sordino)
    expect(page.locator("#findings")).to_contain_text("35.191.3.7")
    screenshots(page, "outsiders")

    for remedy in [{"forwarded": {"trusted": ["35.191.0.0/16"]}}, {"outsiders": "serve"}]:
        port = proxy(allowlist, host="", **remedy).port
        assert get("IPv4", port, "/", source="35.191.3.7")[0] == 200


@pytest.mark.parametrize("host", ["[::1]", "[::]", "localhost"])
def test_an_ipv4_stranger_does_not_reach_a_service_on_ipv6_localhost(host, get, behind, tmp_path):
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")
    with_hosts = f'mount --bind {tmp_path}/hosts /etc/hosts && exec "$@"'
    program = ["unshare", "--mount", "sh", "-c", with_hosts, "sh", SORDINO]
    port = free_port()
    sordino = behind(gunicorn(f"[::1]:{port}"), f"http://{host}:{port}", program=program)
    status, refusal = get("IPv4", sordino.port, "/debug")
    assert (status, refusal["origin"]) == (403, "sordino")
    assert HTTP.get(f"http://[::1]:{sordino.port}/debug").status_code == 200


IN_A_POD = {"KUBERNETES_SERVICE_HOST": "10.96.0.1"}


@pytest.mark.parametrize(
    ("network", "source"),
    [("reserved", None), ("global IPv6", None), ("global IPv6", "2001:db8:0:2::7")],
)
def test_uvicorn_believes_an_ingress_in_the_pods_network(network, source, get, behind, stack):
    direct, port, believing = free_port(), free_port(), "--forwarded-allow-ips=*"
    stack.enter_context(running(troubled_app(direct, f"--host={NETWORKS[network][0]}", believing)))
    sordino = behind(troubled_app(port, believing), port, env=IN_A_POD)
    eventually("it is up", lambda: str(direct) in output(["ss", "--listening", "--tcp", "-n"]))
    for target in [direct, sordino.port]:
        _, seen = get(network, target, "/peer", CLAIMS, source)
        assert (seen["host"], seen["scheme"]) == ("192.0.2.1", "https")


def test_uvicorn_believes_istios_proxy(behind, stack):
    output(["ip", "address", "add", "::6", "dev", "lo", "nodad"])
    stack.callback(output, ["ip", "address", "delete", "::6/128", "dev", "lo"])
    port = free_port()
    sordino = behind(troubled_app(port, "--forwarded-allow-ips=*"), port)
    curl = ["curl", "--silent", "--noproxy", "*", "--interface", "::6"]
    claim = ["--header", "X-Forwarded-Proto: https", f"http://[::1]:{sordino.port}/peer"]
    assert json.loads(output(curl + claim))["scheme"] == "https"


def test_dropped_forwarding_headers_are_counted_logged_and_shown(get, app, proxy, tmp_path):
    sordino = proxy(app()[0], host="", forwarded={"trusted": []})
    get("IPv4", sordino.port, "/peer")
    get("IPv4", sordino.port, "/peer", CLAIMS)
    assert sordino.metric("forwarding_headers_dropped_total") == 1
    log = tmp_path / "sordino.log"
    lines = eventually("the line", lambda: log_lines(log, "forwarding_headers_dropped"))
    assert "10.77.0.2" in lines[0]["error"]
    status = f"http://127.0.0.1:{sordino.admin}/status.json"
    eventually("the page shows it", lambda: "10.77.0.2" in str(HTTP.get(status).json()["problems"]))


def test_the_status_is_closed_to_another_host_and_the_probes_and_metrics_are_not(get, app, proxy):
    sordino = proxy(app()[0], host="")
    paths = ["/", "/status.json", "/metrics", "/healthz", "/readyz"]
    for network in NETWORKS:
        assert [get(network, sordino.admin, path)[0] for path in paths] == [403, 403, 200, 200, 200]


@pytest.mark.parametrize(
    "header", ["Connection: close", "Accept: */*"], ids=["says so", "just closes"]
)
def test_callers_that_connect_for_each_request_do_not_use_up_sordinos_ports(
    header, elsewhere, proxy, stack
):
    address, port = NETWORKS["IPv4"][1], free_port()
    stack.enter_context(running([*elsewhere, *troubled_app(port, f"--host={address}")]))
    sordino = proxy(f"http://{address}:{port}")
    eventually("the service is up", lambda: sordino.metric("upstream_up"))
    ports = Path("/proc/sys/net/ipv4/ip_local_port_range")
    stack.callback(ports.write_text, ports.read_text())
    ports.write_text("20000 20999")
    statuses = []
    for number in range(1500):
        # Callers have ports of their own.
        source = "127.0.1.1", 22000 + number + 2000 * ("close" in header)
        with socket.create_connection(("127.0.0.1", sordino.port), 10, source) as caller:
            caller.sendall(f"GET /peer HTTP/1.1\r\nhost: t\r\n{header}\r\n\r\n".encode())
            statuses.append(caller.recv(4096)[9:12])
    assert statuses == [b"200"] * 1500
