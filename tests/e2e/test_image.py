"""The Dockerfile, in buildah. No image is pulled."""

import json
import re
import shutil
import socket
from pathlib import Path

import pytest
import yaml

from charts import TOOLS
from harness import HTTP, ROOT, SORDINO, eventually, output, sidecar
from manual import block, run


@pytest.mark.release
def test_the_final_stage_is_small_not_root_and_its_binary_runs_check(tmp_path):
    built = tmp_path / "build/out"
    built.mkdir(parents=True)
    shutil.copy(SORDINO, built)
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", built)
    dockerfile = (ROOT / "Dockerfile").read_text()
    (tmp_path / "Dockerfile").write_text(dockerfile[dockerfile.rindex("FROM ") :])

    storage = ["--storage-driver=vfs", f"--root={tmp_path}/root", f"--runroot={tmp_path}/run"]

    def buildah(*arguments):
        return output(["buildah", *storage, *arguments]).strip()

    # There is no Docker engine and no registry here, so buildah and a directory stand in for them.
    docker = f"""docker() {{ case $1 in
      build) buildah {" ".join(storage)} build --isolation=chroot --build-context=build=build "${{@:2}}" ;;
      push) buildah {" ".join(storage)} push "$2" oci:pushed ;;
    esac; }}
    """
    run(docker + block("docs/kubernetes.md", "docker build"), tmp_path, REGISTRY="localhost")
    assert (tmp_path / "pushed/index.json").exists()
    version = yaml.safe_load((ROOT / "charts/sordino/Chart.yaml").read_text())["appVersion"]
    image = f"localhost/sordino:{version}"
    config = json.loads(buildah("inspect", "--type=image", image))["OCIv1"]["config"]
    assert config["User"] == "65532:65532"

    root = Path(buildah("mount", buildah("from", "--pull-never", image)))
    assert sum(path.stat().st_size for path in root.rglob("*") if path.is_file()) < 24e6
    assert "BEGIN CERTIFICATE" in (root / "etc/ssl/certs/ca-certificates.crt").read_text()
    shutil.copy(ROOT / "config/minimal.yaml", root)
    inside = ["chroot", f"--userspec={config['User']}", root, *config["Entrypoint"]]
    assert "is valid" in output([*inside, "check", "--config=/minimal.yaml"])


@pytest.mark.release
def test_the_quickstarts_build_runs_both_stages_and_its_binary_resolves_a_name(tmp_path, stack):
    storage = ["--storage-driver=vfs", f"--root={tmp_path}/root", f"--runroot={tmp_path}/run"]

    def buildah(*arguments):
        return output(["buildah", *storage, *arguments]).strip()

    base = buildah("from", "scratch")
    buildah("add", "--quiet", base, TOOLS / "base", "/")
    path = "/rust/bin:/usr/bin:/bin"
    buildah("config", f"--env=PATH={path}", "--env=CARGO_HOME=/cargo", base)
    base_name = re.search(r"FROM (\S+)", (ROOT / "Dockerfile").read_text())[1]
    buildah("commit", "--quiet", "--rm", base, base_name)
    (tmp_path / "cargo").mkdir()
    (tmp_path / "cargo/config.toml").write_text(
        '[source]\ncrates-io.replace-with = "local"\nlocal.directory = "/crates"'
    )
    mounts = {
        "/rust": output(["rustc", "--print", "sysroot"]).strip(),
        "/crates": TOOLS / "crates",
        "/cargo": tmp_path / "cargo",
    }
    volumes = " ".join(f"--volume={outside}:{inside}" for inside, outside in mounts.items())
    build = f"buildah {' '.join(storage)} build --isolation=chroot --pull-never {volumes}"
    command = block("docs/quickstart.md", "docker build").splitlines()[0]
    run(command.replace("docker build", build), ROOT, seconds=1800)

    root = Path(buildah("mount", buildah("from", "--pull-never", command.split()[-2])))
    # A pod gets these files from the kubelet. tests/node has a name that comes from DNS.
    (root / "etc/hosts").write_text("127.0.0.1 collector.test\n")
    collector = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    endpoint = f"http://collector.test:{collector.getsockname()[1]}"
    service = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    config = {"upstream": {"timeout": "100ms"}, "tracing": {"endpoint": endpoint}}
    (root / "config.yaml").write_text(json.dumps(config))
    inside = ["chroot", "--userspec=65532:65532", root, "/sordino"]
    with sidecar(Path("/config.yaml"), service, inside) as sordino:
        eventually("the service is up", lambda: sordino.metric("upstream_up"))
        assert HTTP.get(f"http://127.0.0.1:{sordino.port}/").status_code == 504
        collector.settimeout(30)
        assert stack.enter_context(collector.accept()[0]).recv(100).startswith(b"POST /v1/traces")


def test_the_build_context_has_each_file_that_the_build_reads():
    kept = [ROOT / line[2:] for line in (ROOT / ".dockerignore").read_text().split()[1:]]
    script = (ROOT / "benches/pgo").read_text()
    read = [ROOT / name for name in re.findall(r"(?m)^ *source (\S+)", script)]
    for source in [*ROOT.glob("src/**/*.rs"), *ROOT.glob("benches/rig/*.rs")]:
        if source.name != "tests.rs" and "testing" not in source.relative_to(ROOT).parts:
            code = source.read_text().split("#[cfg(test)]\nmod tests {")[0]
            names = re.findall(r'include_(?:str|bytes)!\("(.+?)"\)', code)
            read += [(source.parent / name).resolve() for name in names]
    assert len(read) > 5
    assert [path for path in read if not any(map(path.is_relative_to, kept))] == []
