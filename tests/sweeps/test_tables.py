"""Sweeps over a table of jobs: reading it as people save it, bad rows, resuming, and measuring afresh."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import explorer
from explorer.core.errors import ExplorerError
from explorer.experiments import catalog
from explorer.sweeps import grid

QUICK = {"device": "cpu", "method": "blas"}
LAYERS = [{"name": "q", "size": 8, "count": 3}, {"name": "mlp", "size": 16}, {"name": "k", "size": 8, "count": 2}]


@pytest.fixture
def expand(tmp_path):
    def points(content, experiment="gemm", **arguments):
        (path := tmp_path / "layers.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return grid.expand(experiment, {"points": path, **arguments})

    return points


def described(points):
    return [(p.row.name, p.row.count, *(p.params[name] for name in ("m", "n", "k", "alpha"))) for p in points]


@pytest.mark.parametrize(
    "content",
    [
        "name,m,n,k,alpha,count\nq é,8,4096,4,0.5,32\nhead,1,16000,4,,\n",
        "\ufeffName;M;N;K;Alpha;Count\r\nq é;8;4.096;4;0,5;32\r\nhead;1;16.000;4;1;1\r\n;\xa0;;;;\r\n",
        "NAME\tM\tN\tK\tα\tCOUNT\rq é\t8\t4 096\t4\t.5\t32\rhead\t1\t1.6E+04\t4".encode("utf-16"),
        'Layer,M (tokens),N,K,alpha,Calls\n"q é",8,"4,096",4,0.5,32\nhead,1,"16,000",4,1,1\n',
        "sep=;\nModel with m n and k\n\n;name;m;n;k;alpha;count\n;q é;8;4096;4;0,5;32\n\n;head;1;16000;4;1;1\n",
        ",name,m,n,k,alpha,count\n0,q é,8.0,4096.0,4.0,0.5,32.0\n1,head,1.0,16000.0,4.0,1.0,1.0\n",
        '# name m n k alpha count\n"q é"  8  4096 4 0.5 32\n# the last\n  head 1 16000 4 1 1\n',
        "|name|m|n|k|alpha|count|\n|:--|--:|---|---|---|---|\n|q é|8|4,096|4|0.5|32|\n|head|1|16,000|4|1|1|",
        'count , k , n , m , alpha , name,\n32,4,4096,8,0.5,"q\né",a note\ncount,k,n,m,alpha,name\n1,4,16000,1,1,head',
    ],
)
def test_a_table_is_read_however_it_was_saved(expand, content):
    points = expand(content)
    assert described(points) == [("q é", 32, 8, 4096, 4, 0.5), ("head", 1, 1, 16000, 4, 1.0)]
    assert grid.table_warnings(points) == ()


def test_dicts_and_data_frames_give_the_same_points():
    rows = [{"Name": "q", "m": np.int64(8), "n": 4, "K": "2", "count": 3}, {"m": 1, "n": 2, "K": 3, "alpha": 2}]
    expected = [("q", 3, 8, 4, 2, 1.0), ("", 1, 1, 2, 3, 2.0)]
    assert described(grid.expand("gemm", {"points": iter(rows)})) == expected
    assert described(grid.expand("gemm", {"points": pytest.importorskip("pandas").DataFrame(rows)})) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("bad;x;2;2", "m must be a whole number; got 'x'"),
        ("bad;2;;2", "n is empty"),
        ("bad;2;2", "k is empty"),
        ("bad;0;2;2", "m must be at least 1"),
        ("bad;2,5;2;2", "m must be a whole number"),
        ("bad;16.000;2;2", "a fraction or a number of thousands"),
        ("bad;2;2;2;-1", "count must be a whole number"),
        ("bad;2;2;2;#REF!", "count must be a whole number"),
        ("bad;2;2;2;1;int3", "dtype must be"),
        ("bad;2;2;2;1;float32;7", "it has 7 cells, but the header has 6"),
    ],
)
def test_a_bad_row_is_named_and_the_others_stay(expand, line, words):
    points = expand(f"name;m;n;k;count;dtype\nfirst;2;2;2\n\n{line}\nlast;3;3;3")
    (message,) = grid.bad_rows(points)
    assert message.startswith("layers.csv, line 4 (bad): ")
    assert words in message
    assert [bool(point.rejection) for point in points] == [False, True, False]
    assert len({point.record.key for point in points}) == 3


def test_numbers_that_could_be_misread_are_bad_rows(expand):
    assert "end of a larger number" in expand("m,n,k,count\n2,2,2\n4,096,8,8")[1].rejection
    points = expand('shape\n64x32\n"16,384"\n16.384', "fft")
    assert [point.params["shape"] if not point.rejection else None for point in points] == [[64, 32], None, None]
    assert expand("m;n;k\n16.000;2;2", read={"decimal": ","})[0].params["m"] == 16000


@pytest.mark.parametrize(
    ("content", "read", "expected"),
    [
        ("size,count\n4.096,1\n16.000,1.500", None, [(4096, 1), (16000, 1500)]),
        ('size,count\n"16,000","1,500"', None, [(16000, 1500)]),
        ("size,count\n8,1\n16.000,1\n8,2.125", None, [(8, 1), None, None]),
        ("size;alpha\n8;0.5\n4.096;1\n16.000;1", None, [(8, 1), None, None]),
        ("size;count\n8;1\n8;0,125\n8;1,125", None, [(8, 1), None, None]),
        ("size\n4.096\n16.000", {"decimal": "."}, [None, (16, 1)]),
        ([{"size": "4.096"}, {"size": "16.000"}], None, [(4096, 1), (16000, 1)]),
    ],
)
def test_one_decimal_mark_applies_to_the_whole_table(expand, content, read, expected):
    points = expand(content, read=read) if isinstance(content, str) else grid.expand("gemm", {"points": content})
    assert [None if point.rejection else (point.params["m"], point.row.count) for point in points] == expected


def test_a_data_frame_loses_no_column():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame([{"name": "q", "dtype": "float16", "size": 8}]).set_index(["name", "dtype"])
    (point,) = grid.expand("gemm", {"points": frame})
    assert (point.row.name, point.params["dtype"]) == ("q", "float16")
    with pytest.raises(ExplorerError, match="several columns for size"):
        grid.expand("gemm", {"points": pandas.DataFrame([[8, 9]], columns=["size", "size"])})


def test_totals_are_not_jobs_but_unusual_names_are(expand):
    points = expand("name,size\n%mul,8\ntotal_proj,8\ngröße,8\nSum,24\nMLP total,24\nTotal (all),24".encode("cp1252"))
    assert [point.row.name[:2] for point in points] == ["%m", "to", "gr"]
    encoding, lines = grid.table_warnings(points)
    assert ("not UTF-8" in encoding, "5 ('Sum'), 6 ('MLP total'), 7 ('Total (all)')" in lines) == (True, True)


def test_what_is_left_out_is_reported(expand):
    points = expand("name,size,cuont,notes\nAttention\nq,8,3,x\n#old,9,1\nTotal,17,4")
    columns, lines = grid.table_warnings(points)
    assert len(points) == 1
    assert "'cuont' (did you mean count?), 'notes'" in columns
    assert "2 ('Attention'), 4 ('#old'), 5 ('Total')" in lines


@pytest.mark.parametrize(
    ("content", "arguments", "words"),
    [
        ("", {}, "no line names its columns"),
        ("8,8,8\n9,9,9", {}, "no line names its columns"),
        ("m,n,k\n", {}, "lists no jobs"),
        ("m,n\n8,8", {}, "does not give k"),
        ("m,M,n,k\n1,2,3,4", {}, "several columns for m"),
        ("name,m,n,k\nq,1,2,3\n\nName,K,N,M\nv,1,2,3", {}, "Line 4 of layers.csv is a second header"),
        ("B,M,N,K\n1,2,3,4", {}, "'B', which names an operand"),
        ('size,name\n8,"q\n9,k', {}, "line 2 opens a quote"),
        (b"PK\x03\x04\0\0", {}, "Save the sheet as CSV"),
        ("size\nx\ny", {}, "No row of layers.csv can run. In line 2: size must be"),
        ("size,dtype\n8,float32", {"dtype": "float64"}, "both an argument and a column"),
        ("size,dtype\n8,float32\n9", {"dtype": ["float64", "float16"]}, "both an argument and a column"),
        ("size\nx\n8", {"method": "none"}, "^Unknown method"),
        ("size\n8\n9", {"batch": "1:6000"}, "12,000 points"),
    ],
)
def test_a_table_that_cannot_be_used_is_rejected(expand, content, arguments, words):
    with pytest.raises(ExplorerError, match=words):
        expand(content, **arguments)


@pytest.mark.parametrize("points", [[], {"m": [1]}, [(1, 2, 3)], 3, "no-such-file.csv", np.ones((2, 3))], ids=repr)
def test_points_of_another_kind_are_rejected(points):
    with pytest.raises(ExplorerError, match=r"points|no file"):
        explorer.sweep("gemm", points=points)


def test_arguments_fill_in_the_rows_and_lists_multiply_them(expand):
    points = expand("n,k,dtype\n2,3,float64\n4,5,", m=[6, 7], dtype="float16")
    assert [[point.params[name] for name in ("m", "n", "dtype")] for point in points] == [
        [6, 2, "float64"],
        [6, 4, "float16"],
        [7, 2, "float64"],
        [7, 4, "float16"],
    ]


@pytest.mark.parametrize("name", catalog())
def test_a_row_is_the_same_job_as_a_point_of_the_grid(name):
    (row,), (point,) = grid.expand(name, {"points": [{"size": 8}]}), grid.expand(name, {"size": [8]})
    assert (row.params, row.record.key) == (point.params, point.record.key)


def test_the_rows_run_and_are_ranked_for_each_listed_value(device):
    with pytest.warns(UserWarning, match=r"row 4 \(bad\): size must"):
        stream = explorer.sweep(
            "gemm", points=[*LAYERS, {"name": "bad", "size": -1}], dtype=["float32", "float64"], device=device
        )
    results = list(stream)
    assert [bool(result.best) for result in results] == [True, True, True, False] * 2
    assert {method.skip_code for method in results[3].methods} == {"rejected"}
    for ranking, own in zip(explorer.rank_rows(results), (results[:3], results[4:7]), strict=True):
        times = [next(m.time.median_s for m in result.methods if m.name == result.best) for result in own]
        assert ranking.total_s == pytest.approx(3 * times[0] + times[1] + 2 * times[2])
        assert ranking.settings == f"dtype={own[0].params['dtype']}"
        assert len(ranking.left_out) == 1


@pytest.mark.parametrize("threads", [0, 2])
def test_a_job_that_two_rows_list_is_measured_once_and_saved_for_both(tmp_path, threads):
    out = tmp_path / "r.jsonl"
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            list(explorer.sweep("gemm", points=LAYERS, out=out, executor=pool if threads else None, **QUICK))
    q, mlp, k = sorted(explorer.load(out), key=lambda result: result.row.number)
    assert [(r.row.name, r.row.count, r.params["m"]) for r in (q, mlp, k)] == [("q", 3, 8), ("mlp", 1, 16), ("k", 2, 8)]
    assert q.methods == k.methods


def test_an_edited_table_reuses_its_measurements_and_has_its_own_total(tmp_path):
    out = tmp_path / "r.jsonl"
    stopped = explorer.sweep("gemm", points=LAYERS, out=out, **QUICK)
    first = next(stopped)
    stopped.close()
    before = list(explorer.sweep("gemm", points=LAYERS, out=out, **QUICK))
    (after,) = explorer.sweep("gemm", points=[{"name": "renamed", "size": 16, "count": 10}], out=out, **QUICK)
    assert (before[0], after.created) == (first, next(r.created for r in before if r.row.name == "mlp"))
    old, new = explorer.rank_rows(out)
    assert ([row.name for row in new.by_total], len(old.by_total)) == (["renamed"], 3)
    assert new.total_s == pytest.approx(10 * after.methods[0].time.median_s)
    (point,) = explorer.sweep("gemm", size=[16], out=out, **QUICK)
    assert (point.created, point.row, explorer.load(out)[-1]) == (after.created, None, point)


def test_rows_with_one_job_agree_after_a_fresh_sweep_was_stopped_and_resumed(tmp_path):
    arguments = {"points": LAYERS, "out": tmp_path / "r.jsonl", **QUICK}
    list(explorer.sweep("gemm", **arguments))
    stopped = explorer.sweep("gemm", fresh=True, **arguments)
    newer = next(stopped).methods[0].time.median_s
    stopped.close()
    list(explorer.sweep("gemm", **arguments))
    (ranking,) = explorer.rank_rows(arguments["out"])
    assert {row.time_s for row in ranking.by_total if row.name in ("q", "k")} == {newer}


@pytest.mark.parametrize("swept", [{"size": [8, 16]}, {"points": LAYERS}])
def test_fresh_measures_again_and_keeps_what_the_file_held(tmp_path, swept):
    out = tmp_path / "r.jsonl"
    first = list(explorer.sweep("gemm", out=out, **swept, **QUICK))
    content = out.read_bytes()
    second = list(explorer.sweep("gemm", out=out, fresh=True, **swept, **QUICK))
    assert all(new.created > old.created for old, new in zip(first, second, strict=True))
    assert out.read_bytes().startswith(content)
    assert explorer.load(out) == first + second
    assert list(explorer.sweep("gemm", out=out, **swept, **QUICK)) == second
    assert {job.best.ratio for job in explorer.compare(second, out).jobs} == {1.0}
