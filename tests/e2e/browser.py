"""Headless Chromium, from PATH."""

import shutil

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


def launch(playwright):
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
