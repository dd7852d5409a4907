"""How soon the dashboard answers a slider: python benchmarks/latency.py [--device cpu] [--changes 9]

Drives the real widgets with a warm worker, and no browser. The clock runs from a change of the m slider
(the three sizes move together) until the default method's checked and timed result has been written to the
charts. Each change arrives from the slider's neighbouring stop, while that stop's other methods are still being
timed ("moving"), or after its run has finished ("at rest").

Cancel is timed from the button until the page says that the job has stopped: for a job that listens, for one
that is stuck on the host, and on a GPU for a kernel that never ends. --cancel times only that.

With --page it times the page instead: from opening a fresh server's link, in a Chromium with an empty
cache, until the four main charts are drawn.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time

import explorer
from explorer.analysis import metrics
from explorer.core import progress, units

# The size, the dtype, and the targets for the median in seconds: at rest, and while moving.
CASES = {
    "cuda": [(1024, "float32", (0.05, 0.08)), (8192, "float16", (1.5, 1.5))],
    "cpu": [(256, "float32", (None, None))],
}
CANCEL_TARGET_S = 2.0


class Stopwatch:
    def __init__(self, ui):
        ui.page.form.fields.square.widget.value = True
        self.slider = ui.page.form.fields.controls["m"].slider.widget
        self.size, self.shown_at, self.result = None, 0.0, None
        self.shown = threading.Event()
        ui.session.subscribe(self.look)  # called after every panel has been brought up to date

    def look(self, state):
        run = state.run
        if self.shown.is_set() or state.outdated or run is None or not run.default_done:
            return
        if run.result.params["m"] == self.size:
            self.shown_at, self.result = time.perf_counter(), run.result
            self.shown.set()

    def move(self, size):
        self.size = size
        self.shown.clear()
        started = time.perf_counter()
        self.slider.value = size
        if not self.shown.wait(120):
            raise SystemExit(f"No result came for size {size}.")
        method = metrics.named(self.result, self.result.default)
        if method.status != "ok" or method.time is None:
            raise SystemExit(f"At size {size}, {method.name} was {method.status}. {method.reason}")
        return self.shown_at - started


def measure(device, size, dtype, changes):
    """Seconds for each change, by the state in which it found the worker."""
    ui = explorer.dashboard("gemm", size=size, dtype=dtype, device=device)
    try:
        if ui.wait(600) is None:
            state = ui.session.state
            raise SystemExit(state.failure.message if state.failure else "The job did not start by itself.")
        watch = Stopwatch(ui)
        neighbour = watch.slider.options[watch.slider.index - 1]
        times = {"at rest": [], "moving": []}
        for _ in range(changes):
            for state, samples in times.items():
                watch.move(neighbour)
                if state == "at rest":
                    ui.wait(600)
                samples.append(watch.move(size))
        return ui.result.device.name, times
    finally:
        ui.close()


def listening(a, b):
    while True:
        progress.advance(0, 1)
        time.sleep(0.01)


def stuck(a, b):
    time.sleep(600)


def spinning(a, b):
    import cupy

    source = 'extern "C" __global__ void spin(volatile int* flag) { while (!*flag) {} }'
    cupy.RawKernel(source, "spin")((1,), (1,), (cupy.zeros(1, "int32"),))
    cupy.cuda.Device().synchronize()


def cancel_once(ui, function):
    name = function.__name__
    ui.session.change(extra={name: function}, method=name)
    ui.session.wait(lambda state: state.progress.method == name or not state.busy, 120)
    time.sleep(0.7)  # until it is well inside the function
    started = time.perf_counter()
    ui.page.run_bar.cancel.click()
    ui.wait(60)
    seconds = time.perf_counter() - started
    if ui.session.state.phase != "cancelled":
        raise SystemExit(f"The {name} job ended before it was cancelled.")
    return seconds


def report_cancel(device, repeats):
    jobs = {"a job that listens": listening, "a job stuck on the host": stuck}
    if device != "cpu":
        jobs["a kernel that never ends"] = spinning
    ui = explorer.dashboard("gemm", size=64, device=device)
    try:
        name = ui.wait(600).device.name
        for about, function in jobs.items():
            report(f"{name}  Cancel, {about}", [cancel_once(ui, function) for _ in range(repeats)], CANCEL_TARGET_S)
    finally:
        ui.close()


def report(what, samples, target):
    median, worst = statistics.median(samples), max(samples)
    verdict = f"  (target {units.seconds(target)}: {'met' if median <= target else 'MISSED'})" if target else ""
    print(
        f"{what}: median {units.seconds(median)}, worst {units.seconds(worst)} of {len(samples)}{verdict}", flush=True
    )


def first_charts(browser):
    """Seconds until the command prints its link, and from there until the charts are drawn."""
    command = [sys.executable, "-m", "explorer", "--no-browser", "--port", "0"]
    drawn = "document.querySelectorAll('.gx-grid .js-plotly-plot').length == 4"
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            opened = time.perf_counter()
            page.goto(link, wait_until="commit")
            page.wait_for_function(drawn, polling=50, timeout=120_000)
            return opened - started, time.perf_counter() - opened
        finally:
            page.close()
            server.terminate()


def report_page(runs):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(runs):
            link, charts = first_charts(browser)
            print(f"link after {link:.1f} s, first charts {charts:.1f} s after opening it", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--changes", type=int, default=5)
    parser.add_argument("--page", type=int, metavar="RUNS")
    parser.add_argument("--cancel", type=int, metavar="REPEATS")
    options = parser.parse_args()
    temp = tempfile.TemporaryDirectory()
    os.environ["GPU_EXPLORER_DATA"] = temp.name  # these runs do not belong in the user's history
    if options.page:
        return report_page(options.page)
    if options.cancel:
        return report_cancel(options.device, options.cancel)
    for size, dtype, targets in CASES["cpu" if options.device == "cpu" else "cuda"]:
        name, times = measure(options.device, size, dtype, options.changes)
        for (state, samples), target in zip(times.items(), targets, strict=True):
            report(f"{name}  gemm {size}³ {dtype}, {state}", samples, target)
    report_cancel(options.device, 2)


if __name__ == "__main__":
    main()
