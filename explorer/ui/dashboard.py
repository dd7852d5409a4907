"""The dashboard as its user holds it."""

from typing import TYPE_CHECKING, Any

from explorer.worker import Worker

if TYPE_CHECKING:
    from explorer.core.result import Result

_started_early: list[Worker] = []


def start_worker_early() -> None:
    """For the next dashboard. The worker loads its libraries, and opens no device until it has a job."""
    _started_early.append(Worker())


class Dashboard:
    """Sliders and charts for one experiment at a time. Leave it as a cell's last value to show it.

    `arguments` are those of `explorer.run`, and are refused as it would refuse them.
    """

    def __init__(self, experiment: str = "gemm", /, **arguments: Any) -> None:
        worker = _started_early.pop() if _started_early else Worker()
        try:
            # Imported only now, so that the worker loads its libraries while this process loads its own.
            from explorer._error_hints import several_values
            from explorer.ui.inputs.model import read_once
            from explorer.ui.page import Page
            from explorer.ui.state.session import Session

            arguments, unpicked = read_once(experiment, arguments)
            with several_values(experiment, arguments):
                self.session = Session(worker, experiment, arguments)
            self.page = Page(self.session)
            self.page.inputs.take(unpicked, arguments.get("read") or {})
        except BaseException:
            worker.close()
            raise

    @property
    def result(self) -> "Result | None":
        """The result on screen, which grows while a run goes on; None before the first.

        It has an `output` once a run on operands of your own has finished.
        """
        run = self.session.state.run
        return run.result if run else None

    def wait(self, timeout: float = 120.0) -> "Result | None":
        """Blocks until nothing is running, and returns `result`. Raises TimeoutError after `timeout` s."""
        self.page.inputs.operands.reader.wait(timeout)
        self.session.wait(lambda state: not state.busy, timeout)
        return self.result

    def close(self) -> None:
        """Ends the worker, which frees its GPU memory, and removes the widgets. `result` stays."""
        self.session.close()
        self.page.close()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return {**self.page.widget._repr_mimebundle_(**options), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<GPU Explorer dashboard: {self.session.state.experiment.name}>"
