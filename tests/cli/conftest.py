import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from explorer.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder. Further words are passed as they are."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)

    def run(line, *words):
        status = main([*line.split(), *words])
        outcome = Outcome(status, *capsys.readouterr())
        assert "Traceback" not in outcome.err
        return outcome

    return run
