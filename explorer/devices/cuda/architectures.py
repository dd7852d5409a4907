"""What the driver does not report about a GPU: its arithmetic units. These only predict times, and are never shown."""

import re

# Turing chips without tensor cores (TU116 and TU117) have the same compute capability as those with them.
_NO_TENSOR_CORES = re.compile(r"GTX 16|MX[45]\d\d|\bT([4-6]\d0|[12]\d00)\b")


def float32_lanes(capability: int) -> int:
    """In one multiprocessor."""
    return 64 if capability == 60 or 70 <= capability <= 80 else 128


def tensor_speedup(name: str, capability: int) -> float:
    """Roughly how many times faster than float32 its tensor cores multiply float16. 0 if it has none."""
    if capability < 70 or (capability == 75 and _NO_TENSOR_CORES.search(name)):
        return 0
    return 12 if capability in (80, 90, 100) else 2
