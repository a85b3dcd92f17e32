"""`cargo install` gives a binary that needs nothing of the checkout."""

import pytest

from harness import ROOT, output


@pytest.mark.parametrize(
    "source", [["--path", ROOT], ["--git", ROOT.as_uri()]], ids=["path", "git"]
)
def test_the_installed_binary_runs_its_demo_elsewhere(source, tmp_path):
    # A debug build shares its dependencies with `cargo test`. `--frozen` would refuse the clone.
    quick = ["--debug", "--locked", f"--target-dir={ROOT}/target"]
    output(["cargo", "install", *source, *quick, f"--root={tmp_path}"], cwd=tmp_path)
    assert "decisions that differ" in output([tmp_path / "bin/sordino", "demo"], cwd=tmp_path)
