"""Runs tasks in a separate process, so that the page never freezes and any task can be stopped."""

from explorer.worker.client import Task, Worker
from explorer.worker.messages import Cached, Done, Event, Failure, Stopped, Update

__all__ = ["Cached", "Done", "Event", "Failure", "Stopped", "Task", "Update", "Worker"]
