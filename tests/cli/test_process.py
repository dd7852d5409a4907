"""The command as a process of its own: signals, a full disk, terminals and imports."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import explorer
from explorer.cli import terminal
from explorer.io import store

posix = pytest.mark.skipif(os.name != "posix", reason="It needs POSIX signals, limits or terminals.")
pytestmark = pytest.mark.usefixtures("command")
SWEEP = "sweep gemm --device cpu --method blas --out r.jsonl --json --size"


def start(line, before="", **options):
    # A shell that runs the tests in the background hands down an ignored Ctrl-C.
    script = f"import runpy, signal; signal.signal(2, signal.default_int_handler); {before}\n"
    script += "runpy.run_module('explorer', run_name='__main__')"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", **options}
    return subprocess.Popen([sys.executable, "-c", script, *line.split()], **options)


def test_run_needs_none_of_the_dashboards_packages():
    packages = ["voila", "jupyterlab", "ipywidgets", "anywidget", "plotly", "IPython", "tornado", "distributed"]
    process = start("run fft --size 8 --device cpu", f"import sys; sys.modules.update(dict.fromkeys({packages}))")
    out, err = process.communicate(timeout=120)
    assert (process.returncode, "shape=8" in out) == (0, True), err


@pytest.mark.parametrize("address", ["nonsense://", "tcp://127.0.0.1:{port}"])
def test_a_scheduler_that_is_not_there_is_rejected_with_no_traceback(address):
    pytest.importorskip("distributed", reason="The dask extra is not installed.")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        process = start(f"sweep gemm --n 4,8 --scheduler {address.format(port=unheard.getsockname()[1])}")
        _, err = process.communicate(timeout=120)
    assert (process.returncode, "No Dask scheduler answered" in err, "Traceback" in err) == (2, True, False)


def test_a_legacy_code_page_is_no_obstacle():
    process = start("run gemm --size 8 --device cpu", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    out, err = process.communicate(timeout=120)
    assert (process.returncode, "throughput" in out) == (0, True), err


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_ctrl_c_or_a_kill_loses_no_finished_point(command, name):
    process, file = start(f"{SWEEP} 1:2000"), Path("r.jsonl")
    wait_for_saved_points(process, 3)
    process.send_signal(getattr(signal, name))
    out, err = process.communicate(timeout=60)
    saved = [result.to_dict() for result in store.read(file).results]
    assert len(saved) >= 3
    if name == "SIGINT":
        assert (process.returncode, err.splitlines()[-1], "Traceback" in err) == (130, "Cancelled.", False)
        assert "The same command resumes" in err
        assert json.loads(out) in (saved, saved[:-1])
    assert command(f"{SWEEP} 1:{len(saved) + 1}").json[:-1] == saved


def wait_for_saved_points(process, count):
    file = Path("r.jsonl")
    while process.poll() is None and not (file.exists() and file.read_bytes().count(b"\n") >= count):
        time.sleep(0.02)


@posix
def test_repeated_ctrl_c_prints_no_traceback_and_still_exports():
    process = start(
        f"{SWEEP} 1:2000 --csv r.csv", "import explorer.cli.interrupts as i; i._GRACE_S = 60", stdout=subprocess.DEVNULL
    )
    wait_for_saved_points(process, 2)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.001)
    _, err = process.communicate(timeout=60)
    assert (process.returncode, err.splitlines()[-1], "Traceback" in err) == (130, "Cancelled.", False)
    assert Path("r.csv").read_bytes().count(b"\n") >= 2


@posix
def test_a_later_ctrl_c_ends_a_process_that_hangs_as_it_stops():
    process = start(
        f"{SWEEP} 1:2000", "import threading; threading.Timer(600, print).start()", stdout=subprocess.DEVNULL
    )
    wait_for_saved_points(process, 1)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.2)
    assert (process.returncode, "Traceback" in process.communicate(timeout=60)[1]) == (130, False)


def test_two_equal_sweeps_at_once_save_each_point_once():
    processes = [start(f"{SWEEP} 1:12") for _ in range(2)]
    printed = [json.loads(process.communicate(timeout=120)[0]) for process in processes]
    for documents in (*printed, [result.to_dict() for result in explorer.load("r.jsonl")]):
        assert sorted(document["params"]["m"] for document in documents) == list(range(1, 13))


@posix
def test_a_full_disk_loses_no_finished_point(command):
    assert command(f"{SWEEP} 1:2").status == 0
    size_limit = Path("r.jsonl").stat().st_size + 100
    process = start(
        f"{SWEEP} 1:4", f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size_limit}, {size_limit}))"
    )
    out, err = process.communicate(timeout=120)
    assert (process.returncode, Path("r.jsonl").stat().st_size) == (2, size_limit)
    assert "r.jsonl cannot be written" in err
    assert [result["params"]["m"] for result in json.loads(out)] == [1, 2, 3]
    assert "2 of 4 were there already" in command(f"{SWEEP} 1:4").err
    with pytest.warns(UserWarning, match="line 3"):
        assert [result.params["m"] for result in explorer.load("r.jsonl")] == [1, 2, 3, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="It needs a limit on the address space.")
def test_a_results_file_that_exceeds_the_memory_limit_is_named(command):
    assert command(f"{SWEEP} 1:2").status == 0
    Path("r.jsonl").write_bytes(Path("r.jsonl").read_bytes() * 1500)
    before = "import psutil, resource; from explorer.cli.root import root; root._load(); "
    before += "resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 40_000_000] * 2)"
    process = start("compare r.jsonl r.jsonl", before)
    _, err = process.communicate(timeout=120)
    assert (process.returncode, "ran out of memory" in err, "from r.jsonl" in err) == (2, True, True), err


@posix
def test_a_closed_pipe_is_quiet_and_the_output_is_still_saved():
    process = start("run gemm --size 8 --device cpu --save out.npy")
    process.stdout.close()
    err = process.stderr.read()
    process.wait(60)
    assert "Error" not in err
    assert Path("out.npy").exists()


@posix
def test_a_terminal_gets_a_bar_and_its_cursor_back_after_ctrl_c():
    screen, line = os.openpty()
    process = start(f"{SWEEP} 1:2000", stdout=subprocess.DEVNULL, stderr=line, env=os.environ | {"TERM": "xterm"})
    os.close(line)
    with os.fdopen(screen, "rb", buffering=0) as file:
        seen = b""
        while b"/2000" not in seen:
            seen += file.read(4096)
        process.send_signal(signal.SIGINT)
        while b"Cancelled." not in seen:
            seen += file.read(4096)
        assert process.wait(60) == 130
    assert seen.rindex(b"\x1b[?25h") > seen.rindex(b"\x1b[?25l")


def test_a_ctrl_c_that_python_discards_is_sent_again():
    script = """
import signal, time
from explorer.cli.interrupts import handling_interrupts
class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with handling_interrupts(until_exit=False):
        Finalized()
        for _ in range(3000):
            time.sleep(0.01)
except KeyboardInterrupt:
    print("interrupted")
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (finished.stdout, finished.stderr) == ("interrupted\n", "")


def test_long_work_is_logged_to_standard_error_when_there_is_no_terminal(capsys):
    with terminal.ProgressBar("Starting") as meter:
        meter.update("Timing [bold]", 0.5)
        for _ in range(300):
            time.sleep(0.1)
            if (printed := capsys.readouterr()).err.strip():
                break
    assert (printed.out, printed.err.strip()) == ("", "[ 50%] Timing [bold]")


@pytest.mark.parametrize("line", ["", "lab"])
def test_a_server_says_that_it_is_starting_before_any_slow_import(line, tmp_path):
    packages = ["numpy", "pydantic", "rich", "voila", "jupyterlab", "tornado"]
    block = f"import sys; sys.modules.update(dict.fromkeys({packages}))"
    process = start(f"{line} --no-browser --port 0", block, env=os.environ | {"XDG_DATA_HOME": str(tmp_path)})
    assert process.communicate(timeout=120)[0].startswith("Starting")
