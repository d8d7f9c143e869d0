"""Debian's Chromium under Playwright, for the tests and the benchmark."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.servers import require

# Without these, Chromium calls its maker's servers as it starts.
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    program = require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)
