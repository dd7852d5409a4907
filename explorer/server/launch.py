"""Serves the dashboard and the notebooks: on the loopback address only, and only to holders of a token."""

import asyncio
import getpass
import logging
import os
import secrets
import shutil
import socket
import sys
import threading
import warnings
import webbrowser
from collections.abc import Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from explorer.core.errors import ExplorerError, ParameterError
from explorer.io.paths import data_folder

HOST = "127.0.0.1"
DASHBOARD_PORT = 8866
LAB_PORT = 8888
PACKAGE = Path(__file__).resolve().parents[1]
_LOGIN_TEMPLATES = PACKAGE / "server" / "jupyter" / "login"


def serve_dashboard(port: int | None, open_browser: bool) -> None:
    """Runs Voila until it is interrupted. With no `port`, takes the usual one or else any that is free."""
    port, token = choose_port(port, DASHBOARD_PORT), secrets.token_hex(24)
    print("Starting GPU Explorer. The link appears in a few seconds...", flush=True)
    _prepare_jupyter()
    from tornado.ioloop import IOLoop
    from traitlets.config import Config
    from voila.app import Voila

    config = Config()
    config.Voila.update(
        notebook_path=str(apps_folder() / "dashboard.ipynb"),
        ip=HOST,
        port=port,
        port_retries=0,
        token=token,
        open_browser=False,
        log_level=logging.ERROR,
        config_file_paths=[],  # a voila.json meant for other notebooks could disable the token
        tornado_settings={"allow_remote_access": False, "log_function": lambda request: None},
    )
    config.VoilaConfiguration.update(
        template="gpu-explorer",
        allow_template_override="NO",
        allow_theme_override="NO",
        show_tracebacks=True,
        multi_kernel_manager_class="explorer.server.kernel_manager.SpareKernelManager",
        extension_allowlist=["anywidget", "@jupyter-widgets/jupyterlab-manager", "@voila-dashboards/widgets-manager8"],
    )
    # For a tab that closed without telling the server. A kernel whose tab is still connected is never culled.
    config.MappingKernelManager.update(cull_idle_timeout=60, cull_interval=5, cull_busy=True)
    config.KernelManager.autorestart = False  # a new kernel would know nothing of the page's widgets
    config.KernelManager.transport_encryption = _transport_encryption()
    server = Voila.instance(config=config)
    server.initialize([])
    logging.getLogger("tornado").setLevel(logging.ERROR)  # it warns of Jupyter's own ping settings
    server.static_paths.append(str(files("plotly") / "package_data"))

    async def listening() -> None:
        server.app.settings["jinja2_env"].loader.searchpath.insert(0, str(_LOGIN_TEMPLATES))  # Voila has no option
        await server.kernel_manager.warm_up()
        link = f"http://{HOST}:{port}/?token={token}"
        print(greeting("GPU Explorer", link, port, os.environ), flush=True)
        if open_browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()

    IOLoop.current().add_callback(listening)
    server.start()


def serve_lab(port: int | None, open_browser: bool) -> None:
    """Runs JupyterLab on the user's own copy of the notebooks until it is interrupted."""
    port, token = choose_port(port, LAB_PORT), secrets.token_hex(24)
    folder = copy_notebooks(data_folder() / "notebooks")
    print("Starting JupyterLab. The link appears in a few seconds...", flush=True)
    _prepare_jupyter()
    import voila  # noqa: F401 (JupyterLab would load it later, and its own warning filter would then override ours)
    from jupyterlab.labapp import LabApp
    from tornado.ioloop import IOLoop

    # Jupyter's notebook_shim reads every attribute of the server, the deprecated ones too.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="traitlets")
    page = "/lab/tree/tour.ipynb"
    # Given as arguments, which override the user's Jupyter configuration. They do not appear in a process list.
    server = LabApp.initialize_server(
        argv=[
            f"--ServerApp.ip={HOST}",
            f"--ServerApp.port={port}",
            "--ServerApp.port_retries=0",
            f"--ServerApp.root_dir={folder}",
            f"--ServerApp.open_browser={open_browser and _has_screen()}",
            f"--ServerApp.extra_template_paths={_LOGIN_TEMPLATES}",
            "--ServerApp.allow_root=True",
            "--ServerApp.answer_yes=True",
            "--ServerApp.log_level=ERROR",
            f"--KernelManager.transport_encryption={_transport_encryption()}",
            f"--IdentityProvider.token={token}",
            f"--LabApp.default_url={page}",
            "--LabApp.news_url=None",
            "--LabApp.extension_manager=readonly",
            "--LabApp.log_level=ERROR",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
    )
    message = greeting("JupyterLab", f"http://{HOST}:{port}{page}?token={token}", port, os.environ)
    guide = "The tour opens first. For the dashboard alone, open dashboard.ipynb and press Shift+Enter."
    IOLoop.current().add_callback(print, f"Your notebooks are in {folder}\n{guide}\n{message}", flush=True)
    server.start()
    cancel_tasks(server.io_loop.asyncio_loop)


def cancel_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Ends the requests that a stopped server was still answering.

    A request that has read a file owns a thread until it ends, and that thread would keep the process from exiting.
    """

    async def cancel() -> None:
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=5)

    logging.disable()  # Tornado would log each cancelled request as an error
    try:
        loop.run_until_complete(cancel())
    finally:
        logging.disable(logging.NOTSET)


def choose_port(asked: int | None, usual: int) -> int:
    if asked is not None and not 0 <= asked <= 65535:
        raise ParameterError(f"The port must be between 1 and 65535, not {asked}.", "port")
    try:
        return _try_port(usual if asked is None else asked)
    except OSError as error:
        if asked is None:
            return _try_port(0)
        raise ParameterError(
            f"Port {asked} cannot be used ({error.strerror}). Choose another, or leave out --port.", "port"
        ) from None


def greeting(name: str, link: str, port: int, environment: Mapping[str, str]) -> str:
    lines = [f"{name} is at", "", f"    {link}", ""]
    connection = environment.get("SSH_CONNECTION", "").split()
    if len(connection) == 4:  # the client's address and port, then the server's
        host, ssh_port = connection[2:]
        option = "" if ssh_port == "22" else f" -p {ssh_port}"
        tunnel = f"ssh -N -L {port}:{HOST}:{port}{option} {getpass.getuser()}@{host}"
        lines += ["You are connected over SSH. To open that link on your own computer, first run there:"]
        lines += ["", f"    {tunnel}", ""]
    return "\n".join([*lines, "Press Ctrl-C to stop."])


def apps_folder() -> Path:
    """Inside the package when it came from a wheel, beside it in a checkout."""
    return PACKAGE / "apps" if (PACKAGE / "apps").is_dir() else PACKAGE.parent / "apps"


def copy_notebooks(folder: Path) -> Path:
    """Copies the notebooks that are not there yet, so that the user's edits are never lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in apps_folder().glob("*.ipynb"):
            if not (folder / notebook.name).exists():
                shutil.copyfile(notebook, folder / notebook.name)
    except OSError as error:
        raise ExplorerError(
            f"The notebooks cannot be copied to {folder} ({error.strerror}). Make that folder writable."
        ) from None
    return folder


def _try_port(port: int) -> int:
    with socket.create_server((HOST, port)) as probe:
        return int(probe.getsockname()[1])


def _prepare_jupyter() -> None:
    """Makes Jupyter find the page's template first, and use this Python as its kernel whatever else is registered."""
    paths = [str(PACKAGE / "server" / "jupyter"), os.environ.get("JUPYTER_PATH", "")]
    os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, paths))
    for variable in ("GPU_EXPLORER_DATA", "GPU_EXPLORER_CACHE"):  # a kernel starts in its notebook's folder
        if folder := os.environ.get(variable):
            os.environ[variable] = str(Path(folder).absolute())
    # An optional part of jsonschema, for a format that Jupyter never checks; its import takes over a second.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def _transport_encryption() -> str:
    """Jupyter's setting for encrypting the messages between the server and a kernel.

    Our kernel.json declares support, but ipykernel before 7.3 ignores the keys, and so would never answer.
    """
    import zmq

    release = tuple(int(number) for number in version("ipykernel").split(".")[:2])
    return "auto" if release >= (7, 3) and zmq.has("curve") else "disabled"


def _has_screen() -> bool:
    """Without one, Python would start a text-mode browser in the terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
