"""Makes text safe to print in a terminal."""

import sys

_STAND_INS = str.maketrans({"─": "-", "−": "-", "α": "alpha", "β": "beta"})


def sanitize(text: str) -> str:
    """Escapes the control characters in users' text, so that a terminal shows them and does not act on them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def printable(text: str) -> str:
    """Replaces the characters that standard output cannot encode, such as α in a Windows code page."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return text.translate(_STAND_INS).encode(encoding, "replace").decode(encoding)
    return text
