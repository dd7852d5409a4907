"""The errors that GPU Explorer raises on purpose."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches


class ExplorerError(Exception):
    """Raised when input is rejected. The message names the cause and the fix.

    Attributes
    ----------
    code : str
        The kind of error, such as "invalid_shape". Codes are the same in every release, but messages may change.

    Examples
    --------
    >>> import explorer
    >>> try:
    ...     explorer.run("no_such_experiment")
    ... except explorer.ExplorerError as error:
    ...     print(error.code)
    unknown_name
    """

    code = "invalid_input"

    def __init__(self, message: str = "", parameter: str = "") -> None:
        super().__init__(message)
        self.parameter = parameter  # the argument at fault, so that a form can show the message beside it

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return [f"ExplorerError: {self}"]


class ParameterError(ExplorerError):
    """One argument has a value that is not allowed."""

    code = "invalid_parameter"


class UnknownNameError(ParameterError):
    """There is no experiment, method, argument or question of that name."""

    code = "unknown_name"


class DtypeError(ParameterError):
    """The dtype cannot hold the operands or the scalars, or is not available for this job."""

    code = "invalid_dtype"


class UnsupportedMethodError(ParameterError):
    """None of the chosen methods can do this job on this device."""

    code = "unsupported_method"


class OperandError(ParameterError):
    """An operand is missing, is not an array of numbers, or holds values that the job cannot take."""

    code = "invalid_operand"


class ShapeError(ExplorerError):
    """The operands' shapes do not suit the experiment, or each other."""

    code = "invalid_shape"


class DeviceError(ExplorerError):
    """The GPU that was asked for cannot be used."""

    code = "device_unavailable"


class InsufficientMemoryError(ExplorerError):
    """The job needs more memory than is free."""

    code = "out_of_memory"


class ReadError(ExplorerError):
    """A matrix file or a results file cannot be read."""

    code = "unreadable_file"


class WriteError(ExplorerError):
    """A file cannot be written."""

    code = "unwritable_file"


class InvalidValueError(ExplorerError, ValueError):
    """From a function that follows NumPy, where NumPy raises a ValueError."""

    code = "invalid_parameter"


class InvalidAxisError(InvalidValueError, IndexError):
    """Likewise for an IndexError, or NumPy's AxisError, which is both."""


class InvalidTypeError(ExplorerError, TypeError):
    """Likewise for a TypeError."""

    code = "invalid_operand"


def like_numpy(error: ValueError | TypeError | IndexError) -> ExplorerError:
    """The same error as an ExplorerError, which the handlers that were written for NumPy still catch."""
    if isinstance(error, ExplorerError):
        return error
    kind = InvalidAxisError if isinstance(error, IndexError) else InvalidValueError
    return (InvalidTypeError if isinstance(error, TypeError) else kind)(str(error))


class Cancelled(BaseException):
    """Raised by an observer to stop a run. Like KeyboardInterrupt, no method's failure handler catches it."""


def unknown(what: str, name: object, known: Iterable[str], parameter: str = "", hint: str = "") -> UnknownNameError:
    """The error for a name that is not among the known ones. It gives `hint`, or else the most similar names."""
    choices = list(known)
    near = _nearest(str(name), choices) or _nearest(str(name).lower(), choices)
    hint = hint or (f"Did you mean {' or '.join(map(repr, near))}?" if near else "")
    message = f"Unknown {what} {name!r}. {hint}".rstrip() + f" Choose from: {', '.join(choices)}."
    return UnknownNameError(message, parameter or str(name))


def _nearest(name: str, choices: list[str]) -> list[str]:
    """Up to three that are equally near, in the order of `choices`."""
    close = get_close_matches(name, choices, n=len(choices) or 1)
    scores = {choice: SequenceMatcher(None, choice, name).ratio() for choice in close}
    return [choice for choice in choices if close and scores.get(choice) == scores[close[0]]][:3]
