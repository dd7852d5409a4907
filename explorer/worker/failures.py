"""The words for each way in which a worker can be lost."""

import signal

from explorer.core import units
from explorer.worker.messages import Failure

_NEXT = "The next run uses a fresh worker."

CONTEXT_LOST = Failure(
    "context_lost",
    "A kernel faulted on the GPU, most likely by an illegal memory access, which leaves the CUDA context "
    f"unusable. Check the indexing of any kernel of your own. {_NEXT}",
)


def out_of_memory(error: MemoryError) -> Failure:
    cause = f" ({str(error).rstrip('.')})" if str(error) else ""
    return Failure(
        "memory", f"The job ran out of memory{cause}. Try smaller sizes, or close other programs that use it."
    )


def hung(seconds: float, output: str) -> Failure:
    message = f"The job hung: it gave no sign of life for {units.seconds(seconds)}, and was stopped. {_NEXT}"
    return Failure("hung", message, details=output)


def ended(status: int, output: str) -> Failure:
    """Why a process ended by itself, from its exit status (a signal's number, negated, on POSIX)."""
    name = {-member.value: member.name for member in signal.Signals}.get(status, f"exit status {status}")
    if name == "SIGKILL":
        cause = "was killed, as the system does when the host runs out of memory; if so, try smaller sizes"
        return Failure("killed", f"The worker {cause}. {_NEXT}", details=output)
    if name in ("SIGTERM", "SIGINT", "SIGHUP"):
        return Failure("killed", f"The worker was killed by another program ({name}). {_NEXT}", details=output)
    return Failure("crashed", f"The worker crashed ({name}). {_NEXT}", details=output)


def unsendable(error: Exception) -> Failure:
    return Failure(
        "rejected",
        f"The job could not be sent to the worker process ({error}). A function of your own must not refer "
        "to open files, locks or streams: create them inside it, or use explorer.run, which needs no worker.",
    )
