"""Builds the virtual environment that the Makefile uses: `environment.py FOLDER [EXTRA ...]`.

The script adds the CuPy extra that matches the driver, unless CuPy is already installed. It uses only the standard
library, and syntax that an old Python can parse, so that it can report that the Python is too old.
"""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST = (3, 11)


def driver_cuda():
    """The newest major version of CUDA that the driver runs, or None with no driver."""
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        failed = driver.cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    return None if failed else version.value // 1000


def has_old_gpu():
    """Whether any GPU is older than Turing. CUDA 13's driver may support such a GPU, but its libraries do not."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        return any(float(line) < 7.5 for line in subprocess.run(query, capture_output=True).stdout.splitlines())
    except (OSError, ValueError):
        return False


def choose_extras(wanted, cuda, has_cupy, platform):
    """The extras to install. A CUDA extra includes NVRTC, so it replaces the nvrtc extra. macOS has neither."""
    extras = set(wanted)
    if cuda is not None and cuda >= 12 and not has_cupy:
        extras.add("cuda12" if cuda == 12 else "cuda13")
    if has_cupy or extras & {"cuda12", "cuda13"} or platform == "darwin":
        extras.discard("nvrtc")
    return sorted(extras)


def succeeds(*command):
    try:
        return subprocess.run([str(word) for word in command], capture_output=True).returncode == 0
    except OSError:
        return False


def create(folder):
    names = [sys.executable, *(f"python3.{minor}" for minor in range(OLDEST[1], 20))]
    check = f"import sys; sys.exit(sys.version_info < {OLDEST})"
    python = next((name for name in names if shutil.which(name) and succeeds(name, "-c", check)), None)
    if python is None:
        sys.exit("GPU Explorer needs Python 3.11 or later. Install one, then: make PYTHON=/path/to/python")
    print(f"Creating {folder}", flush=True)
    if subprocess.run([python, "-m", "venv", str(folder)]).returncode:
        sys.exit(f"{folder} could not be created. On Debian and Ubuntu: sudo apt install python3-venv")


def main(folder, *wanted):
    folder = Path(folder).absolute()
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not succeeds(python, "-c", "pass"):
        create(folder)
    has_cupy = succeeds(python, "-c", "import importlib.util as u, sys; sys.exit(not u.find_spec('cupy'))")
    # If an extra installed CuPy, keep that extra, so that changes to pyproject.toml also apply to CuPy.
    installed = [stamp.name.partition("-")[2] for stamp in folder.glob("installed-cuda*")]
    cuda = driver_cuda()
    if cuda is not None and cuda > 12 and not has_cupy and has_old_gpu():
        cuda = 12
    extras = choose_extras([*wanted, *installed], cuda, has_cupy, sys.platform)
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    stamps = [folder / f"installed-{name}" for name in ("base", *extras)]
    if all(stamp.exists() and stamp.read_text() == digest for stamp in stamps):
        return
    if cuda is not None and cuda < 12:
        print(f"The driver runs only CUDA {cuda}. Update it to use the GPU; until then, jobs run on the CPU.")
    target = f".[{','.join(extras)}]" if extras else "."
    print(f"Installing {target} into {folder}", flush=True)
    if not succeeds(python, "-m", "pip", "--version") and not succeeds(python, "-m", "ensurepip"):
        sys.exit(f"{folder} has no pip. On Debian and Ubuntu: sudo apt install python3-venv")
    quiet = [] if sys.stdout.isatty() else ["--quiet"]
    pip = [str(python), "-m", "pip", "install", "--disable-pip-version-check", *quiet, "--editable", target]
    if subprocess.run(pip, cwd=ROOT).returncode:
        sys.exit("pip failed, for the reason above. Fix that, and run make again.")
    for stamp in stamps:
        stamp.write_text(digest)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit("Cancelled. Run make again to continue.")
