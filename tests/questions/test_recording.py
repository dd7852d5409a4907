"""A recording: made by the command, labelled, and complete."""

import json

import pytest

import explorer
from explorer import questions
from explorer.cli import main
from explorer.core.errors import UnknownNameError
from explorer.engine.request import parse
from explorer.questions import recording


def test_a_recording_gives_back_every_question(answers, recorded):
    loaded = recording.load(recorded)
    assert list(loaded) == list(answers)
    for name, answer in loaded.items():
        assert answer.notes[0].startswith("This is a recording, made on 20")
        for result, original in zip(answer.results, answers[name].results, strict=True):
            assert (result.recording, result.params, result.best) == (True, original.params, original.best)
            times = [[m.time.median_s for m in r.methods if m.time] for r in (result, original)]
            assert times[0] == pytest.approx(times[1], rel=1e-4)
    assert "This is a recording" in str(explorer.load(recorded)[0])


def test_the_shipped_recording_answers_every_question_at_full_size():
    shipped = recording.load()
    assert list(shipped) == list(explorer.ask())
    assert recording.SHIPPED.stat().st_size < 500_000
    for name, answer in shipped.items():
        assert answer.notes[0].startswith("This is a recording")
        for run, result in zip(questions.find(name).runs(1), answer.results, strict=True):
            assert result.params == parse(run.experiment, run.arguments).problem.params.model_dump(mode="json")
            assert (result.device.kind, result.device.uuid) == ("cuda", "")
            assert {method.status for method in result.methods} <= {"ok", "skipped"}
            assert run.may_not_fit or result.limit.verdict
            assert all(m.kernels for m in result.methods if m.time and not m.time.with_transfers)


def test_a_question_that_lost_a_run_is_left_out(answers, recorded, tmp_path):
    (path := tmp_path / "cut.jsonl").write_bytes(recorded.read_bytes().split(b"\n", 1)[1])
    assert list(recording.load(path)) == list(answers)[1:]


def test_a_failure_leaves_the_earlier_recording(answers, tmp_path):
    def interrupted():
        yield answers["beta"]
        raise KeyboardInterrupt

    (path := tmp_path / "old.jsonl").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        recording.write(path, interrupted())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_replay_runs_nothing(recorded, monkeypatch, capsys):
    monkeypatch.setattr(recording, "SHIPPED", recorded)
    monkeypatch.setattr(questions, "ask", None)
    assert explorer.ask("beta", replay=True) == recording.load(recorded)["beta"]
    assert main(["ask", "--all", "--replay", "--json"]) == 0
    assert [json.loads(line)["name"] for line in capsys.readouterr().out.splitlines()] == list(explorer.ask())
    assert main(["ask", "gram", "--replay", "--details"]) == 0
    assert "This is a recording" in capsys.readouterr().out


def test_a_missing_recording_is_said(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "SHIPPED", tmp_path / "none.jsonl")
    assert recording.load() == {}
    with pytest.raises(UnknownNameError, match="no answer to 'beta'"):
        explorer.ask("beta", replay=True)


def test_the_command_records_and_records_again(tmp_path, capsys):
    path = tmp_path / "mine.jsonl"
    for _ in range(2):
        assert main(["ask", "blocks", "--device", "cpu", "--record", str(path)]) == 0
    assert len(explorer.load(path)) == 2
    assert "Eight 2×2 block products" in capsys.readouterr().out


def test_the_command_does_not_record_over_results(answers, tmp_path, capsys):
    (path := tmp_path / "sweep.jsonl").write_text(text := json.dumps(answers["beta"].results[0].to_dict()) + "\n")
    assert main(["ask", "blocks", "--record", str(path)]) == 2
    assert "would be lost" in capsys.readouterr().err
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["4096"], "Did you mean '4095'"),
        (["beta", "--all"], "not both"),
        (["beta", "--replay", "--device", "cpu"], "runs nothing"),
        (["--record", "x.jsonl"], "Name the questions"),
        (["beta", "--device", "tpu"], "tpu"),
    ],
)
def test_the_command_rejects_bad_input(arguments, words, capsys):
    assert main(["ask", *arguments]) == 2
    assert words in capsys.readouterr().err


def test_the_command_lists_the_questions(capsys):
    assert main(["ask"]) == 0
    listing = capsys.readouterr().out
    assert all(name in listing and text in listing for name, text in explorer.ask().items())
