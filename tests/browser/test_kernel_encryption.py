"""A kernel gets encryption keys only if its ipykernel uses them. An older one would never answer the server."""

import json
import os
from pathlib import Path

import pytest
from ipykernel.kernelspec import get_kernel_dict

pytestmark = pytest.mark.browser


def kernel_has_keys(server, page):
    page.goto(server.link)
    page.locator(".gx-stage").or_(page.get_by_text("| Idle")).first.wait_for()  # the dashboard, or JupyterLab's status
    commands = (child.cmdline() for child in server.process.children())
    command = next(command for command in commands if "ipykernel_launcher" in command)
    connection_file = Path(command[command.index("-f") + 1])
    return "curve_secretkey" in json.loads(connection_file.read_text())


@pytest.mark.parametrize("command", [[], ["lab"]], ids=["dashboard", "lab"])
def test_an_old_ipykernel_gets_no_keys(serve, page, tmp_path, monkeypatch, command):
    metadata = tmp_path / "site" / "ipykernel-7.2.0.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Metadata-Version: 2.1\nName: ipykernel\nVersion: 7.2.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    assert not kernel_has_keys(serve(*command), page)


@pytest.mark.parametrize("command", [[], ["lab"]], ids=["dashboard", "lab"])
def test_the_installed_ipykernel_gets_keys_if_it_supports_them(serve, page, command):
    supported = "curve" in get_kernel_dict()["metadata"].get("supported_encryption", [])
    assert kernel_has_keys(serve(*command), page) == supported
