"""Finds the code blocks of the docs, and runs them as a reader would."""

import os
import re
import signal
import subprocess
import tempfile
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import ROOT, SORDINO

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    *ROOT.glob("[ce]*/*/README.md"),
]

# test_install.py runs the real `cargo install`, and .ci/run the real `cargo test`.
CARGO = 'cargo() { case $1 in run) "$SORDINO" "${@:3}" ;; install | test) ;; *) false ;; esac; }\n'


def fenced(page):
    """Each block of a page, as its language and its text."""
    found = re.findall(r"(?ms)^ *```(\w+)\n(.*?)^ *```", (ROOT / page).read_text())
    return [(language, textwrap.dedent(text)) for language, text in found]


def blocks(page, language):
    return [text for found, text in fenced(page) if found == language]


def block(page, part):
    """The one block that has `part` in it."""
    [text] = [text for _, text in fenced(page) if part in text]
    return text


@contextmanager
def terminal(script, cwd, **env):
    """Runs a script in the background, and ends all that it started. Its output is in `printed`."""
    env = os.environ | {"PATH": f"{Path(SORDINO).parent}:{os.environ['PATH']}"} | env
    with tempfile.NamedTemporaryFile("w+") as printed:
        command = ["bash", "-euo", "pipefail", "-c", CARGO + script]
        shell = subprocess.Popen(command, cwd=cwd, env=env, stdout=printed, start_new_session=True)
        shell.printed = Path(printed.name).read_text
        try:
            yield shell
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()


def run(script, cwd, seconds=180, **env):
    """Gives the output of a script that has to succeed."""
    with terminal(script, cwd, **env) as shell:
        assert shell.wait(seconds) == 0, f"{script}\n{shell.printed()}"
        return shell.printed()


def words(text):
    return " ".join(text.split())
