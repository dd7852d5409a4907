"""Rewrites a command line into the form that click can parse."""

from collections.abc import Iterable, Iterator


def repeat_flag(flag: str, tokens: Iterable[str]) -> Iterator[str]:
    """`--flag a b` as `--flag a --flag b`, since click has no option that takes any number of values."""
    previous, within = "", False
    for token in tokens:
        if token.startswith("-"):
            within = token.partition("=")[0] == flag
        elif within and previous != flag:
            yield flag
        yield (previous := token)
