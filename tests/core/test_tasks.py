"""Calls that threads share out."""

import signal
import threading
import time
from functools import partial

import pytest

from explorer.core.tasks import Helpers, Tasks


@pytest.mark.parametrize("threads", [0, 1, 7])
def test_every_call_is_made_once(threads):
    helpers, made = Helpers("test", threads), []
    started = [Tasks([partial(made.append, 100 * i + j) for j in range(100)], helpers).start() for i in range(20)]
    for tasks in reversed(started):
        tasks.finish()
    assert sorted(made) == list(range(2000))


def test_a_helpers_error_reaches_the_caller():
    taken = threading.Event()
    tasks = Tasks([lambda: (taken.set(), 1 / 0)], Helpers("test", 1)).start()
    taken.wait()
    with pytest.raises(ZeroDivisionError):
        tasks.finish()


def test_finishing_does_not_wait_for_a_helper_that_is_busy_with_other_tasks():
    helpers, release, made = Helpers("test", 1), threading.Event(), []
    with Tasks([lambda: made.append(release.wait(10))], helpers).start():
        Tasks([lambda: made.append("second")], helpers).finish()
        assert made == ["second"]
        release.set()


def test_after_an_error_the_running_calls_end_and_the_rest_are_never_made():
    taken, made = threading.Event(), []

    def slow():
        taken.set()
        time.sleep(0.3)
        made.append("slow")

    tasks = Tasks([slow, lambda: 1 / 0, lambda: made.append("left")], Helpers("test", 1)).start()
    taken.wait()
    with pytest.raises(ZeroDivisionError):
        tasks.finish()
    assert made == ["slow"]


def test_ctrl_c_while_waiting_for_a_helper_is_raised_only_when_its_call_has_ended():
    taken, made = threading.Event(), []

    def interrupting():
        taken.set()
        time.sleep(0.3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.3)
        made.append("slow")

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        tasks = Tasks([interrupting], Helpers("test", 1)).start()
        taken.wait()
        with pytest.raises(KeyboardInterrupt):
            tasks.finish()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert made == ["slow"]
