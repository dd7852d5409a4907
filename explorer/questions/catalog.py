"""The questions, in the order to show them."""

from explorer.core.errors import unknown
from explorer.questions import batches, memory_bound, products, transforms
from explorer.questions.model import Question

_GALLERY = {
    q.name: q for q in (*products.QUESTIONS, *batches.QUESTIONS, *memory_bound.QUESTIONS, *transforms.QUESTIONS)
}


def gallery() -> tuple[Question, ...]:
    return tuple(_GALLERY.values())


def find(name: object) -> Question:
    if isinstance(name, str) and name in _GALLERY:
        return _GALLERY[name]
    raise unknown("question", name, _GALLERY)
