"""Time and peak memory of reading a CSV file, against numpy.loadtxt.

    python benchmarks/reading.py [--megabytes 20 200] [--repeats 3]

Each reading runs in a fresh process. Memory is the rise of its peak resident size over what the imports took.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from explorer.io.matrices import read_matrix

# Form: columns, and the format of a value.
CLEAN = {"1,000 columns": (1000, "%.18e"), "8 short columns": (8, "%.4f"), "1 column": (1, "%.9g")}
EUROPEAN = "header, row names, semicolons, decimal commas"


def write(path: Path, megabytes: int, columns: int, spelling: str) -> None:
    rows = np.random.default_rng(0).normal(size=(40_000 // columns, columns))
    piece = "".join(",".join(spelling % value for value in row) + "\n" for row in rows)
    with path.open("w") as file:
        for _ in range(round(megabytes * 1e6 / len(piece))):
            file.write(piece)


def write_european(path: Path, clean: Path) -> None:
    with clean.open() as lines, path.open("w", encoding="utf-8-sig", newline="\r\n") as file:
        for number, line in enumerate(lines):
            if not number:
                file.write("".join(f";c{column}" for column in range(line.count(",") + 1)) + "\n")
            file.write(f"{number};{line.replace(',', ';').replace('.', ',')}")


def peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # getrusage would include the parent's peak
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def read_once(reader: str, path: str) -> None:
    before, wall, cpu = peak_bytes(), time.perf_counter(), time.process_time()
    array = np.loadtxt(path, delimiter=",") if reader == "numpy" else read_matrix(path).array
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(json.dumps({"wall": wall, "cpu": cpu, "peak": peak_bytes() - before, "sum": array.sum()}))


def compare(form: str, megabytes: int, path: Path, clean: Path, repeats: int) -> None:
    """Prints the best of some alternating runs. NumPy always reads the clean file."""
    runs = [
        json.loads(subprocess.check_output([sys.executable, __file__, "--once", reader, file]))
        for _ in range(repeats)
        for reader, file in (("explorer", path), ("numpy", clean))
    ]
    if len({run["sum"] for run in runs}) != 1:
        raise SystemExit(f"The readers disagree on {form}.")
    cells = []
    for key, unit, scale, digits in (("cpu", "s", 1, 2), ("wall", "s", 1, 2), ("peak", "MB", 1e6, 0)):
        ours, theirs = (min(run[key] for run in runs[side::2]) / scale for side in (0, 1))
        cells.append(f"{ours:.{digits}f} / {theirs:.{digits}f} {unit} ({ours / theirs:.2f}×)")
    print(f"| {form} | {megabytes} MB | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--once", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.once:
        read_once(*args.once)
        return
    print("| File | Size | CPU time | Wall time | Peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        clean, european = Path(folder, "clean.csv"), Path(folder, "european.csv")
        for megabytes in args.megabytes:
            for form, (columns, spelling) in CLEAN.items():
                write(clean, megabytes, columns, spelling)
                compare(form, megabytes, clean, clean, args.repeats)
                if columns == 1000:
                    write_european(european, clean)
                    compare(f"The same with {EUROPEAN}", megabytes, european, clean, args.repeats)


if __name__ == "__main__":
    main()
