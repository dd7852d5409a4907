"""The gallery of questions. Each is one or several runs, and an answer written from their results.

Only `ask` touches a device: the rest needs no CUDA context.

- `gallery()` and `find(name)`: the Questions, in the order to show them.
- `fit(question, props)`: the Setup for a device, with each Run's `experiment` and `arguments`.
- `ask(observe, name, device)`: runs it, and returns the Answer. The dashboard calls it in the worker.
- `answer(results)`: the Answer, from the results of one question.
- `recording.load()`: every question's Answer from the shipped recording. `recording.label(result)` names it.
"""

from explorer.questions import recording
from explorer.questions.answers import Answer, answer
from explorer.questions.asking import ask
from explorer.questions.catalog import find, gallery
from explorer.questions.model import Question, Run
from explorer.questions.sizing import Setup, fit

__all__ = ["Answer", "Question", "Run", "Setup", "answer", "ask", "find", "fit", "gallery", "recording"]
