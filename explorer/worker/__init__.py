"""Backend jobs in a separate process, so that a page never freezes and any job can be stopped."""

from explorer.worker.client import Task, Worker
from explorer.worker.messages import Done, Event, Failure, Kept, Stopped, Update

__all__ = ["Done", "Event", "Failure", "Kept", "Stopped", "Task", "Update", "Worker"]
