"""A signal's sample rate, and the peaks of its spectrum."""

import json

import numpy as np
import pytest
from scipy.io import wavfile

import explorer
from explorer.cli import main
from explorer.core import spectral_peaks
from explorer.engine.pipeline import execute
from explorer.sweeps.grid import expand


def tone(hertz, length=8000):
    return np.cos(2 * np.pi * hertz * np.arange(length) / 8000)


def peaks(device, **arguments):
    found = execute("fft", {"device": device, "sample_rate": 8000} | arguments, timed=False).spectral_peaks
    return [peak.frequency_hz for peak in found]


@pytest.fixture
def wav(tmp_path):
    wavfile.write(tmp_path / "a.wav", 8000, np.rint(20000 * tone(440)).astype(np.int16))
    return tmp_path / "a.wav"


def test_the_command_says_440_hz_for_a_440_hz_recording(wav, device, capsys):
    line = ["run", "fft", "--x", str(wav), "--device", device]
    assert main(line) == 0
    assert "Strongest peak: 440 Hz (158.1 dB)." in capsys.readouterr().out
    assert main([*line, "--sample-rate", "4e3", "--kind", "rfft", "--json"]) == 0
    (peak,) = json.loads(capsys.readouterr().out)["spectral_peaks"]
    assert peak == {"bin": 440, "frequency_hz": 220, "magnitude": pytest.approx(20000 * 4000, rel=1e-4)}


@pytest.mark.parametrize("chunk", [439, 440, 1 << 20])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"x": 50 + tone(440) + 2 * tone(442)}, [442, 440]),
        ({"x": tone(440.4)}, [440]),
        ({"x": tone(439.6), "kind": "rfft"}, [440]),
        ({"x": tone(440).astype(complex)}, [440]),
        ({"x": tone(440)[:, None]}, [440]),
        ({"x": tone(4000) + tone(1)}, [4000, 1]),
        ({"x": np.exp(-2j * np.pi * 440 * np.arange(8000) / 8000) + tone(1)}, [-440, 1, -1]),
        ({"x": np.stack([tone(440), 2 * tone(880), tone(440)], axis=1), "axes": 0}, [880, 440]),
        ({"x": sum(k * tone(100 * k) for k in range(1, 9))}, [800, 700, 600, 500, 400]),
        ({"x": np.full(8001, 0.1, np.float32)}, []),
        ({"x": np.zeros(64)}, []),
        ({"x": np.ones(1)}, []),
        ({"x": np.ones((0, 8)), "axes": -1}, []),
        ({"x": np.r_[tone(440), np.nan]}, []),
        ({"x": tone(440), "kind": "ifft"}, []),
    ],
)
def test_peaks_are_distinct_local_maxima(arguments, expected, chunk, device, monkeypatch):
    monkeypatch.setattr(spectral_peaks, "_CHUNK", chunk)
    found = peaks(device, **arguments)
    assert (found[:1], sorted(found)) == (expected[:1], sorted(expected))


def test_without_a_sample_rate_peaks_are_in_bins_and_generated_noise_has_none():
    assert "Strongest peak: bin 440 (72.0 dB)." in str(execute("fft", {"x": tone(440)}, timed=False))
    assert peaks("cpu", sample_rate=None) == []


def test_a_sample_rate_that_is_not_used_gets_a_note():
    assert "sample rate is not used" in execute("fft", {"shape": (8, 8), "sample_rate": 10}, timed=False).notes[0]


@pytest.mark.parametrize("rate", [0, -1, "nan", "inf", "44.1kHz", "44,100", True, 1j])
def test_a_bad_sample_rate_is_rejected(rate):
    with pytest.raises(explorer.ExplorerError, match="sample_rate must be a positive number"):
        explorer.plan("fft", sample_rate=rate)


def test_the_first_result_is_published_before_the_peaks_are_found(wav):
    events = []
    assert execute("fft", {"x": wav, "device": "cpu"}, events.append, timed=False).spectral_peaks
    assert not next(event for event in events if event.default_done).result.spectral_peaks


def test_a_negative_frequency_is_saved_and_loaded(tmp_path):
    arguments = {"x": np.exp(-0.5j * np.pi * np.arange(16)), "method": "scipy", "device": "cpu"}
    list(explorer.sweep("fft", **arguments, sample_rate="0.5,8", out=tmp_path / "r.jsonl"))
    assert [r.spectral_peaks[0].frequency_hz for r in explorer.load(tmp_path / "r.jsonl")] == [-0.125, -2]


def test_sweeps_saved_before_there_was_a_sample_rate_keep_their_keys(tmp_path):
    wavfile.write(tmp_path / "ramp.wav", 8000, np.arange(64, dtype=np.int16))
    points = [*expand("fft", {"size": [64]}), *expand("fft", {"x": tmp_path / "ramp.wav", "kind": ["rfft"]})]
    assert [point.record.key for point in points] == ["c63ed51408a8cd99c3be", "fdb0253491e04c5f87b2"]
