"""What travels over the worker's pipes. Both ends are this package, run by the same user."""

import io
import pickle
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any, Literal

import cloudpickle

Observer = Callable[[Any], None]
Fault = Literal["rejected", "error", "memory", "killed", "crashed", "hung", "context_lost"]


@dataclass(frozen=True)
class Update:
    """Something that the job passed to its observer."""

    value: Any


@dataclass(frozen=True)
class Done:
    value: Any


@dataclass(frozen=True)
class Stopped:
    """The job was cancelled, or superseded by a newer one."""

    restarted: bool = False  # it did not stop when asked, so its process was replaced


@dataclass(frozen=True)
class Failure:
    kind: Fault
    message: str
    parameter: str = ""  # the parameter at fault, in a rejection
    details: str = ""  # a traceback, or the process's last output

    @property
    def restarted(self) -> bool:
        return self.kind in ("killed", "crashed", "hung", "context_lost")


# A job gives any number of Updates, then exactly one of the others.
Event = Update | Done | Stopped | Failure


@dataclass(frozen=True, eq=False)
class Cached:
    """A large argument that crosses the pipe once. The job receives `value` in its place."""

    value: Any
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class TaskMessage:
    """A call to make. It is pickled apart, so that a call that cannot be loaded fails only its own job."""

    call: bytes
    kept: dict[str, bytes | None]  # None for a value that the process already has
    path: list[str]
    folder: str


def pack(call: object) -> tuple[bytes, list[Cached]]:
    """Pickles `call`, notebook functions included, leaving out the Kept values that it finds."""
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


def unpack(data: bytes, kept: Mapping[str, Any]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: str) -> Any:
            return kept[key]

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
