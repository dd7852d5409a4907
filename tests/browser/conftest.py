"""Real servers on the loopback address, and a real Chromium."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from urllib.parse import urlsplit

import psutil
import pytest

CHROMIUMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")


class Server:
    def __init__(self, home, *command):
        self.log = home / "server.log"
        names = ("XDG_DATA_HOME", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                [sys.executable, "-m", "explorer", *command, "--no-browser", "--port", "0"],
                stdin=subprocess.DEVNULL,
                preexec_fn=_hear_interrupts if os.name == "posix" else None,
                stdout=log,
                stderr=log,
                env={**os.environ, **{name: str(home / name) for name in names}},
            )

    @property
    def link(self):
        self.until(lambda: "token=" in self.log.read_text() or self.process.poll() is not None)
        found = re.search(r"http://127\.0\.0\.1:\S+", self.log.read_text())
        assert found, self.log.read_text()
        return found[0]

    def workers(self):
        return [child for child in self.process.children(recursive=True) if _is_worker(child)]

    def wait_for_exit(self, workers):
        self.until(lambda: not any(map(_is_worker, workers)), 30)

    def until(self, condition, timeout=90):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)

    def stop(self):
        if self.process.poll() is None:
            self.process.terminate()
            self.process.wait(30)


def _hear_interrupts():
    """A shell's background job passes on an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _is_worker(process):
    try:
        return "explorer.worker" in process.cmdline()
    except psutil.Error:
        return False


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(*command):
        servers.append(Server(tmp_path, *command))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = next(filter(None, map(shutil.which, CHROMIUMS)), None)
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])  # emulating one is slow
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """Fails its test if a request tries to leave the machine; such a request is never sent."""
    context = chromium.new_context(viewport={"width": 1440, "height": 900})
    context.set_default_timeout(120_000)
    outside = []

    def reject(route):
        outside.append(route.request.url)
        route.abort()

    context.route(
        lambda url: urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname != "127.0.0.1", reject
    )
    yield context.new_page()
    context.close()
    assert outside == []
