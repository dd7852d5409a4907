import pytest

from explorer import questions
from explorer.questions import sizing


@pytest.fixture(scope="session")
def answers():
    """Every question, really run on the CPU at its smallest size."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sizing._TIME_BUDGET_S, "cpu", 0.0)
        return {question.name: questions.ask(None, question.name, "cpu") for question in questions.gallery()}


@pytest.fixture(scope="session")
def recorded(answers, tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "cpu.jsonl"
    questions.recording.write(path, answers.values())
    return path
