"""The source of a method's kernels, with the headers that they include."""

import re
from pathlib import Path
from typing import Any

from explorer import devices
from explorer.experiments.common.code import Snippet
from explorer.experiments.common.method import Method

_SHARED_HEADERS = Path(devices.__file__).parent / "cuda" / "kernels"
_NOTES = {
    ".cu": "It is compiled by NVRTC, with macros that suit the job and the GPU; its “compile:” lines give examples.",
    ".cuh": "A header that the kernel includes.",
}


def of(method: Method[Any]) -> list[Snippet]:
    paths, found = list(method.sources), {}
    while paths:
        path = paths.pop(0)
        text = path.read_text("utf-8")
        found[path.name] = Snippet(path.name, "cuda", text, _NOTES[path.suffix])
        for name in re.findall(r'^#include "(.+)"', text, re.MULTILINE):
            paths.append(path.with_name(name) if path.with_name(name).exists() else _SHARED_HEADERS / name)
    return list(found.values())
