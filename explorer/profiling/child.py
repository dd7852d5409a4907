"""Runs the user's script under a recorder, as `python script.py` would. `script.py` starts this process."""

import atexit
import builtins
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from explorer.profiling.instrument import UserModules, compile_module
from explorer.profiling.recorder import Recorder, without_own_frames


def main() -> None:
    _, folder, *sys.argv = sys.argv
    file = os.path.abspath(sys.argv[0])  # noqa: PTH100 (as Python does, without following links)
    sys.path[0] = str(Path(file).resolve().parent)
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(
        __file__=file,
        __cached__=None,
        __annotations__={},
        __loader__=SourceFileLoader("__main__", file),
        __builtins__=builtins,
    )
    recorder = Recorder(Path(folder))
    atexit.register(_finish, recorder)  # it runs last, after the script's threads and its own exit handlers
    sys.meta_path.insert(0, UserModules(recorder))
    try:
        exec(compile_module(Path(file).read_bytes(), file, recorder), vars(module))
    except (Exception, KeyboardInterrupt) as error:
        traceback = without_own_frames(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.exit(1 if isinstance(error, Exception) else 128 + signal.SIGINT)


def _finish(recorder: Recorder) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    recorder.finish()
