"""The messages that go through the worker's pipes. Pickle is safe here: the same user runs both ends."""

import io
import pickle
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import cloudpickle

Observer = Callable[[Any], None]
_WORKER_LOST = ("killed", "crashed", "hung", "context_lost")


@dataclass(frozen=True)
class Update:
    """Something that the task passed to its observer."""

    value: Any


@dataclass(frozen=True)
class Done:
    value: Any


@dataclass(frozen=True)
class Stopped:
    """The task was cancelled, or superseded by a newer one."""

    restarted: bool = False  # the task did not stop when asked, so the process was replaced


@dataclass(frozen=True)
class Failure:
    """The task failed. `code` is the code of an ExplorerError, "exception", or one of the ways to lose a worker."""

    code: str
    message: str
    parameter: str = ""  # the parameter at fault, if the input was rejected
    details: str = ""  # a traceback, or the process's last output
    cause: str = ""  # the message without its advice, where it has any

    @property
    def rejected(self) -> bool:
        return self.code not in ("exception", "out_of_memory", *_WORKER_LOST)

    @property
    def restarted(self) -> bool:
        return self.code in _WORKER_LOST


# A task gives any number of Updates, then exactly one of the others.
Event = Update | Done | Stopped | Failure


@dataclass(frozen=True, eq=False)
class Cached:
    """A large argument that is sent to the worker only once. The task receives `value` in its place."""

    value: Any
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class TaskMessage:
    """A call to make. The call is pickled separately, so that an error in unpickling it fails only this task."""

    call: bytes
    cached: dict[str, bytes | None]  # None for a value that the process already has
    path: list[str]
    folder: str


def pack(call: object) -> tuple[bytes, list[Cached]]:
    """Pickles `call`, notebook functions included, and returns separately the Cached values that it holds."""
    found: list[Cached] = []

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> str | None:
            if not isinstance(item, Cached):
                return None
            found.append(item)
            return item.key

    buffer = io.BytesIO()
    Packer(buffer).dump(call)
    return buffer.getvalue(), found


def unpack(data: bytes, cached: Mapping[str, Any]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: str) -> Any:
            return cached[key]

    return Unpacker(io.BytesIO(data)).load()


def write(pipe: IO[bytes], message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    pipe.write(len(data).to_bytes(8, "little"))
    pipe.write(data)
    pipe.flush()


def read(pipe: IO[bytes]) -> Any:
    """The next message. Raises EOFError when the other end has gone, even in the middle of one."""
    header = pipe.read(8)
    length = int.from_bytes(header, "little")
    data = pipe.read(length)
    if len(header) < 8 or len(data) < length:
        raise EOFError
    return pickle.loads(data)
