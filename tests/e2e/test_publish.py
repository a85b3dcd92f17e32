"""The release workflow's steps, against a real registry on loopback."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

from charts import CHART, HELMS
from harness import HTTP, ROOT, SORDINO, free_port, output, running

VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["version"]


def test_the_tag_has_to_be_the_version():
    def check(tag):
        return output([ROOT / ".ci/publish", "check", tag], env=os.environ | {"REGISTRY": "a.test"})

    check(f"v{VERSION}")
    with pytest.raises(RuntimeError, match=r'Cargo.toml lacks the line: version = "9\.9\.9"'):
        check("v9.9.9")


@pytest.mark.release
def test_the_image_the_chart_and_the_binary_are_published(stack, tmp_path):
    port, checkout = free_port(), tmp_path / "checkout"
    settings = {"version": "0.1", "http": {"addr": f"127.0.0.1:{port}"}}
    settings["storage"] = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    (tmp_path / "registry.yaml").write_text(json.dumps(settings))
    registry = Path(os.environ["TOOLS"], "registry/usr/bin/docker-registry")
    stack.enter_context(running([registry, "serve", tmp_path / "registry.yaml"], port))
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns("target", ".git", ".venv"))
    storage = f'[storage]\ndriver="vfs"\ngraphroot="{tmp_path}/root"\nrunroot="{tmp_path}/run"'
    (tmp_path / "storage.conf").write_text(storage)
    env = os.environ | {"REGISTRY": f"127.0.0.1:{port}/team", "PLAIN_HTTP": "1"}
    env["CONTAINERS_STORAGE_CONF"] = str(tmp_path / "storage.conf")
    env["PATH"] = f"{HELMS['helm4'].parent}:{env['PATH']}"

    def run(*command, cwd=checkout):
        return output(command, cwd=cwd, env=env)

    run(".ci/publish", "build")
    # Stands in for the other runner's image.
    own = run("dpkg", "--print-architecture").strip()
    other = run("buildah", "from", f"oci-archive:dist/image-{own}.tar").strip()
    run("buildah", "config", "--arch=riscv64", other)
    run("buildah", "commit", other, "oci-archive:dist/image-riscv64.tar")
    run(".ci/publish", "push")

    url = f"http://127.0.0.1:{port}/v2/team/sordino/manifests/{VERSION}"
    index = HTTP.get(url, headers={"accept": "application/vnd.oci.image.index.v1+json"}).json()
    assert {it["platform"]["architecture"] for it in index["manifests"]} == {own, "riscv64"}
    pulled = run("buildah", "from", "--tls-verify=false", f"{env['REGISTRY']}/sordino:{VERSION}")
    in_the_image = Path(run("buildah", "mount", pulled.strip()).strip(), "sordino")
    with tarfile.open(checkout / f"dist/sordino-{VERSION}-linux-{own}.tar.gz") as archive:
        binary = archive.extractfile("sordino").read()
    assert binary == in_the_image.read_bytes() == Path(SORDINO).read_bytes()

    chart = [f"oci://{env['REGISTRY']}/charts/sordino", f"--version={VERSION}", "--plain-http"]
    assert f"registry: {env['REGISTRY']}" in run("helm", "show", "values", *chart)
    assert run("sha256sum", "--check", "SHA256SUMS", cwd=checkout / "dist").count(": OK") == 2
