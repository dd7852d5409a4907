"""How a profile is learnt, which one applies, and what select makes of it. No GPU is needed: the times are made up."""

import json
import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from explorer import tuning
from explorer.core.arrays import Spec
from explorer.core.dtypes import FULL_DTYPES
from explorer.engine import profiles
from explorer.engine.planner import plan_on
from explorer.engine.profiles import store
from explorer.engine.profiles.records import Peaks, Picks, Profile, pick_key
from explorer.engine.select import select, tuning_of
from explorer.experiments import catalog, find
from explorer.tuning import focus, learning, training
from explorer.tuning.measure import Measurement, candidates
from explorer.tuning.problems import every_family
from explorer.tuning.processes import Pool
from tests.gpu_specs import gpu, small_gpu

GPU = gpu(libraries=("cuBLAS 13.1", "cuFFT 12.0"))
PEAKS = Peaks(bytes_per_s=3e12, flops_per_s=dict.fromkeys(FULL_DTYPES, 5e13), launch_s=3e-6)


def problem(name, **params):
    return find(name).describe(params, {})


def made_up_times(job):
    """On this GPU, the kernel wins the column sums, and gemv the row sums."""
    seconds = 2 * PEAKS.least_seconds(job) + 2e-5
    return {"kernel": seconds * (1, 2)[job.params.axis], "gemv": seconds * (2, 1)[job.params.axis]}


def sums_problems(seed, count):
    return list(islice(every_family(GPU, seed)["sums", "matrices"], count))


@pytest.fixture(scope="module")
def profile():
    found = [("matrices", Measurement(job, made_up_times(job), {})) for job in sums_problems(0, 200)]
    models = learning.models(found, PEAKS, lambda share: None)
    return Profile(**store.stamp(GPU), peaks=PEAKS, families=learning.summaries(found), models=models)


@pytest.fixture
def stored(profile):
    store.write(profile, path := store.writable_path(Profile, GPU))
    return path


def test_networks_learn_a_rule_with_two_outputs_one_of_which_is_often_missing():
    def targets(x):
        return np.stack([(x[:, 0] > 0.3) & (x[:, 1] < 0.6), x[:, 2]], axis=1)

    known, fresh = np.random.default_rng(0).random((2, 600, 4))
    is_known = np.array([[True, x > 0.5] for x in known[:, 3]])
    learnt = training.start(known, np.where(is_known, targets(known), 9), is_known, 1000, Pool())()
    errors = np.array([learnt.predict(x).mean(axis=0) for x in fresh]) - targets(fresh)
    assert (np.abs(errors).mean(axis=0) < 0.05).all()
    assert np.array_equal(learnt.predict([0.5, 0.5, 1e12, 0.5]), learnt.predict([0.5, 0.5, 2, 0.5]))


def test_later_problems_are_mostly_those_near_a_crossover():
    def times(job):
        return {"kernel": 1e-4 * (1 + job.params.m % 7 / 50), "gemv": 1e-4 * (job.params.m / 1000) ** 0.15}

    rng, fresh = np.random.default_rng(0), sums_problems(1, 600)
    found = [("matrices", Measurement(job, times(job), {})) for job in sums_problems(0, 60)]
    rough = learning.models(found, PEAKS, lambda share: None, effort=0.25)["sums"]
    assert all(focus.wants(job, None, GPU, rng) for job in fresh)
    is_near, is_wanted = np.array([[300 < job.params.m < 5000, focus.wants(job, rough, GPU, rng)] for job in fresh]).T
    assert is_wanted[is_near].mean() > 1.5 * is_wanted[~is_near].mean() > 0


def test_a_method_that_is_too_slow_to_be_tried_is_not_the_default_whatever_was_learnt():
    jobs = [find("gram").describe({}, {"a": Spec((n, 20, 4), np.dtype("float32"))}) for n in (*range(2, 30), 10**5)]
    found = [("tall", Measurement(job, {"gemm": 2e-5, "kernel": 1e-5}, {})) for job in jobs[:-1]]
    defaults = profiles.Defaults(Profile(**store.stamp(GPU), peaks=PEAKS, models=learning.models(found, PEAKS, print)))
    assert [select(job, GPU, defaults=defaults).name for job in jobs[-2:]] == ["kernel", "gemm"]


def test_the_defaults_follow_a_stored_profile_on_shapes_that_it_never_saw(stored, profile):
    for job in sums_problems(1, 60):
        times = made_up_times(job)
        assert (chosen := select(job, GPU).name) == min(times, key=times.get)
        assert 0.7 < profile.seconds(job) / times[chosen] < 1.4
    assert tuning_of(job, GPU, chosen).model_dump() == {
        "source": "tuned",
        "device": GPU.info.name,
        "created": profile.created,
    }
    assert profiles.notes(GPU) == ()


def test_the_summary_counts_the_winners(profile):
    (summary,) = profile.families
    wins = sum(job.params.axis == 0 for job in sums_problems(0, 200))
    assert summary.fastest == {"kernel": wins, "gemv": 200 - wins}
    assert summary.speedup == pytest.approx(2 ** (wins / 200), abs=1e-3)
    assert "matrices" in str(profile)


def test_a_method_that_was_wrong_once_is_never_chosen():
    found = [("matrices", Measurement(job, made_up_times(job), {})) for job in sums_problems(0, 50)]
    found.append(("matrices", Measurement(problem("sums"), {"kernel": math.inf, "gemv": 1e-5}, {"kernel": "Wrong."})))
    defaults = profiles.Defaults(Profile(**store.stamp(GPU), peaks=PEAKS, models=learning.models(found, PEAKS, print)))
    assert {select(job, GPU, defaults=defaults).name for job in sums_problems(1, 30)} == {"gemv"}
    assert "sums method kernel had a fault on float32 1000×1000: Wrong." in learning.faults(found)["sums"]["kernel"]


def test_a_faulty_method_is_not_the_default_even_without_a_model_or_with_a_pick():
    job, profile = problem("sums"), Profile(**store.stamp(GPU), peaks=PEAKS, faulty={"sums": ("kernel",)})
    assert select(job, GPU, defaults=profiles.Defaults(profile, picks={pick_key(job, False): "kernel"})).name == "gemv"


def networks(document):
    return document["models"]["sums"]["networks"]


def edited(change):
    def edit(text):
        change(document := json.loads(text))
        return json.dumps(document)

    return edit


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (edited(lambda d: d["device"]["info"].update(name="Tesla T4")), "another device (Tesla T4)"),
        (edited(lambda d: d["device"].update(libraries=["cuBLAS 12.9", "cuFFT 12.0"])), "measured with cuBLAS 12.9."),
        (edited(lambda d: d.update(kernels="0")), "other versions of the kernels"),
        (edited(lambda d: d.update(format=2)), "a format that this version"),
        (edited(lambda d: networks(d).update(weights="AAAA")), "damaged"),
        (edited(lambda d: networks(d).update(weights=networks(d)["weights"] + "AAAAAAAA")), "damaged"),
        (edited(lambda d: networks(d).update(weights="/" * 8 + networks(d)["weights"][8:])), "damaged"),  # NaN
        (edited(lambda d: networks(d).update(count=1)), "damaged"),
        (edited(lambda d: networks(d).update(count=2**52)), "damaged"),
        (edited(lambda d: networks(d).update(widths=[])), "damaged"),
        (edited(lambda d: networks(d)["inputs"][0].__setitem__(3, 1e308)), "damaged"),
        (edited(lambda d: networks(d)["inputs"].pop()), "damaged"),
        (edited(lambda d: d["models"]["sums"].update(features=["bytes"])), "damaged"),
        (edited(lambda d: d["models"]["sums"]["methods"].pop()), "damaged"),
        (edited(lambda d: d["peaks"]["flops_per_s"].pop("float32")), "the rate of float32 is missing"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[]", "damaged"),
    ],
)
def test_a_stale_or_damaged_profile_is_ignored_with_a_note(stored, edit, cause):
    stored.write_text(edit(stored.read_text("utf-8")), "utf-8")
    (note,) = profiles.notes(GPU)
    assert cause in note
    assert str(stored) in note
    assert "gpu-explorer tune" in note
    assert profiles.defaults_for(GPU).source == "extrapolated"
    assert profiles.unreported(GPU) == (note,)
    assert profiles.unreported(GPU) == ()


def test_a_profile_that_an_editor_saved_with_a_byte_order_mark_still_applies(stored, profile):
    stored.write_text(stored.read_text("utf-8"), "utf-8-sig")
    assert profiles.defaults_for(GPU).profile == profile


def test_a_program_keeps_its_defaults_when_another_program_tunes(profile):
    assert profiles.defaults_for(GPU).source == "extrapolated"
    store.write(profile, store.writable_path(Profile, GPU))
    assert profiles.defaults_for(GPU).source == "extrapolated"
    tuning.reload()
    assert profiles.defaults_for(GPU).source == "tuned"


def test_tuning_is_suggested_once_on_an_untuned_gpu_and_never_on_a_built_in_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_CACHE", str(tmp_path))
    assert "has not been tuned" in profiles.notes(small_gpu())[0]
    tuning.reload()
    assert profiles.notes(small_gpu()) == ()
    assert profiles.notes(profiles.built_in("h100").device) == ()


def test_a_pick_overrides_the_profile_for_that_job_only(stored):
    job = problem("sums", size=500)
    store.add_pick(GPU, pick_key(job, False), "gemv", store.writable_path(Picks, GPU))
    assert select(problem("sums", size=500, seed=3, data="uniform"), GPU).name == "gemv"
    assert tuning_of(job, GPU, "gemv").source == "pick"
    assert select(problem("sums", size=501), GPU).name == "kernel"
    empty = find("sums").describe({}, {"a": Spec((3, 0), np.dtype("float32"))})
    assert tuning_of(empty, GPU, select(empty, GPU).name).source == "tuned"
    assert select(problem("sums", size=500, dtype="float64"), GPU).name == "kernel"


def test_jobs_that_differ_in_their_transposes_or_arithmetic_have_different_picks():
    variants = [{}, {"trans_a": "T"}, {"trans_b": "T"}, {"dtype": "tf32"}, {"beta": 1}]
    assert len({pick_key(problem("gemm", **params), False) for params in variants}) == len(variants)
    assert pick_key(problem("gemm", alpha=2), False) == pick_key(problem("gemm"), False)


@pytest.mark.parametrize("name", profiles.BUILT_IN)
def test_a_built_in_profile_has_every_candidate(name):
    profile = profiles.built_in(name)
    assert (profile.device.info.name, profile.device.info.uuid, profile.warnings) == (profiles.BUILT_IN[name], "", ())
    assert profiles.defaults_for(profile.device).source == "built_in"
    for experiment in (experiment for experiment in catalog().values() if experiment.families):
        tunable = {method.name for method in experiment.methods if method.tunable and method.needs != "cpu"}
        assert set(profile.models[experiment.name].methods) == tunable


@pytest.mark.parametrize(
    ("name", "sizes"), [("gemm", {"size": 3_000_000}), ("gram", {"rows": 3_000_000, "cols": 3_000_000})]
)
def test_a_job_of_more_than_2_to_the_64_flops_has_a_default_and_an_estimate(name, sizes):
    h100, job = profiles.built_in("h100"), problem(name, **sizes)
    assert select(job, h100.device).name in ("cublas", "gemm", "syrk")
    assert 0.8 < h100.seconds(job) / h100.peaks.least_seconds(job) < 3


def test_on_another_gpu_only_a_large_gain_displaces_the_library():
    h100 = profiles.built_in("h100")
    other = replace(h100.device, info=h100.device.info.replace(name="Another GPU"))
    kept = dropped = 0
    for job in islice(every_family(other, 1)["gemm", "assorted"], 200):
        slowdowns, chosen = h100.models["gemm"].log_slowdowns(job, "cublas"), select(job, other).name
        assert chosen == "cublas" or slowdowns["cublas"] - slowdowns[chosen] >= math.log(1.4)
        kept += chosen != "cublas"
        dropped += chosen == "cublas" != select(job, h100.device).name
    assert min(kept, dropped) > 0


def test_a_gain_from_tensor_cores_is_not_assumed_on_a_gpu_without_them():
    assert select(problem("gemm", size=4095, dtype="float16"), small_gpu(watchdog=False)).name == "padded"
    assert select(problem("gemm", size=4095, dtype="bfloat16"), small_gpu(watchdog=False)).name == "cublas"


@pytest.mark.parametrize("props", [GPU, small_gpu(free_bytes=4 << 30)], ids=["large", "small"])
def test_every_family_has_problems_that_fit_the_gpu_and_a_choice_to_make(props):
    for family, stream in every_family(props, 0).items():
        jobs = list(islice(stream, 12))
        assert len(jobs) == 12, family
        assert all(2 * job.bytes <= props.free_bytes for job in jobs)
        assert any(len(candidates(job, props)) > 1 for job in jobs), family


@pytest.mark.parametrize("gpu_name", profiles.BUILT_IN)
def test_a_built_in_profile_emulates_only_when_asked_and_where_that_pays(gpu_name):
    def default(**arguments):
        return plan_on(profiles.built_in(gpu_name).device, "gemm", {"check": "none", **arguments}).default

    assert (default(size=8192), default(size=8192, emulate=True)) == ("cublas", "split")
    assert default(size=4096, dtype="float64", emulate=True) == "cublas"
    assert not default(size=64, emulate=True).startswith("split")


def test_a_method_gets_no_credit_for_problems_on_which_it_was_the_only_candidate():
    def times(job):
        seconds = min(made_up_times(job).values())
        return {"kernel": seconds, "gemv": 2 * seconds} if job.params.m % 10 == 0 else {"gemv": 2 * seconds}

    found = [("matrices", Measurement(job, times(job), {})) for job in sums_problems(0, 300)]
    model = learning.models(found, PEAKS, lambda share: None)["sums"]
    assert min(model.log_slowdowns(job, "kernel")["gemv"] for job in sums_problems(1, 30)) > 0.4
