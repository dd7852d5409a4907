"""Rewrites a command line into the form that click can parse."""

from collections.abc import Iterable, Iterator


def repeat_flag(flag: str, tokens: Iterable[str]) -> Iterator[str]:
    """Turns `--flag a b` into `--flag a --flag b`, because a click option cannot take any number of values."""
    previous, within = "", False
    for token in tokens:
        if token.startswith("-"):
            within = token.partition("=")[0] == flag
        elif within and previous != flag:
            yield flag
        yield (previous := token)
