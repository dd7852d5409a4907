"""The errors that GPU Explorer raises on purpose."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches


class ExplorerError(Exception):
    """Input that was refused. The message names the cause and the mend."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return [f"ExplorerError: {self}"]


class ParameterError(ExplorerError):
    """One parameter is at fault, so that a form can put the message beside it."""

    def __init__(self, message: str, parameter: str = "") -> None:
        super().__init__(message)
        self.parameter = parameter


class InsufficientMemoryError(ExplorerError):
    """The job needs more memory than there is."""


class Cancelled(BaseException):
    """Raised by an observer to stop a run. Like KeyboardInterrupt, no method's failure handler catches it."""


def unknown(what: str, name: object, known: Iterable[str]) -> ParameterError:
    """The refusal of a name that is not among the known ones, with the nearest as guesses."""
    choices = list(known)
    near = _nearest(str(name), choices) or _nearest(str(name).lower(), choices)
    guess = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    return ParameterError(f"Unknown {what} {name!r}.{guess} Choose from: {', '.join(choices)}.", str(name))


def _nearest(name: str, choices: list[str]) -> list[str]:
    """Up to three that are equally near, in the order of `choices`."""
    close = get_close_matches(name, choices, n=len(choices) or 1)
    scores = {choice: SequenceMatcher(None, choice, name).ratio() for choice in close}
    return [choice for choice in choices if close and scores.get(choice) == scores[close[0]]][:3]
