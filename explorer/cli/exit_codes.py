"""The command's exit statuses. This module loads before NumPy does."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from explorer.core.result import Result

FAILED, REJECTED, INTERRUPTED = 1, 2, 130


def exit_status(results: Iterable["Result"]) -> int:
    """FAILED if any method gave a wrong answer or failed, and otherwise 0."""
    return FAILED if any(m.status in ("wrong", "failed") for result in results for m in result.methods) else 0
