"""The object that `explorer.dashboard` returns."""

from typing import TYPE_CHECKING, Any

from explorer.worker import Worker

if TYPE_CHECKING:
    from explorer.core.result import Result

_started_early: list[Worker] = []


def start_worker_early() -> None:
    """Starts the next dashboard's worker, which loads its libraries but opens no device until it has a task."""
    _started_early.append(Worker())


class Dashboard:
    """Sliders and charts for one experiment at a time. To show it, make it a notebook cell's last value.

    `arguments` are those of `explorer.run`, and are validated in the same way.
    """

    def __init__(self, experiment: str = "gemm", /, **arguments: Any) -> None:
        worker = _started_early.pop() if _started_early else Worker()
        try:
            # Imported only now, so that the worker loads its libraries while this process loads its own.
            from explorer._error_hints import several_values
            from explorer.ui.inputs.model import load_arguments
            from explorer.ui.page import Page
            from explorer.ui.state.session import Session

            arguments, ambiguous = load_arguments(experiment, arguments)
            with several_values(experiment, arguments):
                self.session = Session(worker, experiment, arguments)
            self.page = Page(self.session)
            self.page.inputs.add_arguments(ambiguous, arguments.get("read") or {})
        except BaseException:
            worker.close()
            raise

    @property
    def result(self) -> "Result | None":
        """The result on screen, or None before the first one. During a run it holds the methods measured so far.

        It has an `output` once a run on your own operands has finished.
        """
        return self.session.state.result

    def wait(self, timeout: float = 120.0) -> "Result | None":
        """Blocks until nothing is running, and returns `result`. Raises TimeoutError after `timeout` s."""
        loader = self.page.inputs.model.loader
        loader.wait(lambda: not loader.queue, timeout)
        self.session.wait(lambda state: not state.busy, timeout)
        return self.result

    def close(self) -> None:
        """Ends the worker, which frees its GPU memory, and removes the widgets. `result` is kept."""
        self.session.close()
        self.page.close()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return {**self.page.widget._repr_mimebundle_(**options), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<GPU Explorer dashboard: {self.session.state.experiment.name}>"
