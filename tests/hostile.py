"""Real H100 results, the same with hostile text, and a check that such text stayed text."""

from html.parser import HTMLParser
from pathlib import Path

import explorer

HOSTILE = "=1+1<img src=x onerror=alert(1)>\"'></script><script>alert(1)</script>%{x}$a$"
H100_FILE = Path(__file__).parent / "io" / "results-format-1.jsonl"
H100 = explorer.load(H100_FILE)  # gemm over size: 16, 128, 1024, and one that does not fit

_CLOSED = ("kind", "status", "clock", "memory", "bound", "cache", "sized", "key")  # no free text is accepted there


def with_hostile_text(result):
    """A copy with hostile text added to each free-text field, and as a parameter's name."""

    def inject(value, key=""):
        if isinstance(value, dict):
            return {name: inject(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [inject(inner, key) for inner in value]
        return HOSTILE + value if isinstance(value, str) and key not in _CLOSED else value

    document = inject(result.to_dict())
    document["params"][HOSTILE] = 1
    return explorer.Result.model_validate(document)


def require_only_text(html, scripts=0):
    tags = []

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert not [name for name, _ in attributes if name.startswith("on") or name in ("src", "href")]

    Parser().feed(html)
    assert tags
    assert (tags.count("img"), tags.count("script")) == (0, scripts)
