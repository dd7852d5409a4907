"""The launcher's parts that need no server."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading

import anyio.to_thread
import pytest

from explorer import ExplorerError
from explorer.server import launch


def test_a_busy_port_is_rejected_only_when_it_was_asked_for():
    with socket.create_server((launch.HOST, 0)) as busy:
        port = busy.getsockname()[1]
        assert launch.choose_port(None, port) not in (0, port)
        with pytest.raises(ExplorerError, match=f"Port {port} cannot be used"):
            launch.choose_port(port, 1)
    assert launch.choose_port(port, 1) == port


def test_an_impossible_port_is_rejected():
    with pytest.raises(ExplorerError, match="65535"):
        launch.choose_port(70000, 1)


def test_the_tunnel_is_printed_only_over_ssh():
    assert "ssh" not in launch.greeting("X", "link", 9000, {})
    words = launch.greeting("X", "link", 9000, {"SSH_CONNECTION": "192.0.2.1 50000 192.0.2.7 2222"})
    assert "-L 9000:127.0.0.1:9000 -p 2222 " in words
    assert "@192.0.2.7" in words


def test_copying_the_notebooks_keeps_the_users_edits(tmp_path):
    copy = launch.copy_notebooks(tmp_path / "mine") / "dashboard.ipynb"
    assert len(json.loads(copy.read_text())["cells"]) == 1
    copy.write_text("edited")
    launch.copy_notebooks(tmp_path / "mine")
    assert copy.read_text() == "edited"


def test_relative_folders_stay_where_the_command_was_started(tmp_path):
    names = ("GPU_EXPLORER_DATA", "GPU_EXPLORER_CACHE")
    code = f"import os; from explorer.server import launch; launch._prepare_jupyter(); print(*map(os.getenv, {names}))"
    environment = {**os.environ, **dict.fromkeys(names, "mine"), "PYTHONPATH": str(launch.PACKAGE.parent)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert printed.strip() == f"{tmp_path / 'mine'} {tmp_path / 'mine'}"


def test_a_request_that_is_unfinished_when_the_server_stops_leaves_no_thread():
    loop, threads = asyncio.new_event_loop(), []

    async def request():
        threads.append(await anyio.to_thread.run_sync(threading.current_thread))  # as Jupyter reads a file
        loop.stop()
        await asyncio.Event().wait()

    task = loop.create_task(request())
    loop.run_forever()
    assert threads[0].is_alive()
    launch.cancel_tasks(loop)
    threads[0].join(30)
    assert (task.cancelled(), threads[0].is_alive()) == (True, False)
    loop.close()
