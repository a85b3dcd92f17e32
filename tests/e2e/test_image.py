"""The Dockerfile's final stage, built from the static binary. No base image is needed for it."""

import json
import shutil
from pathlib import Path

from harness import ROOT, SORDINO, output


def test_the_final_stage_is_small_not_root_and_its_binary_runs_check(tmp_path):
    built = tmp_path / "build/out"
    built.mkdir(parents=True)
    shutil.copy(SORDINO, built)
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", built)
    dockerfile = (ROOT / "Dockerfile").read_text()
    (tmp_path / "Dockerfile").write_text(dockerfile[dockerfile.rindex("FROM ") :])

    def buildah(*arguments):
        storage = ["--storage-driver=vfs", f"--root={tmp_path}/root", f"--runroot={tmp_path}/run"]
        return output(["buildah", *storage, *arguments]).strip()

    context = f"--build-context=build={built.parent}"
    buildah("build", "--isolation=chroot", context, "--tag=sordino", tmp_path)
    config = json.loads(buildah("inspect", "--type=image", "sordino"))["OCIv1"]["config"]
    assert config["User"] == "65532:65532"

    root = Path(buildah("mount", buildah("from", "--pull-never", "sordino")))
    assert sum(path.stat().st_size for path in root.rglob("*") if path.is_file()) < 20e6
    assert "BEGIN CERTIFICATE" in (root / "etc/ssl/certs/ca-certificates.crt").read_text()
    shutil.copy(ROOT / "config/minimal.yaml", root)
    inside = ["chroot", f"--userspec={config['User']}", root, *config["Entrypoint"]]
    assert "is valid" in output([*inside, "check", "--config=/minimal.yaml"])
