"""Each kind of damage, with the right value."""

import gzip

import pytest
import zstandard
from support import document, findings, gpu_steps, load, op, times

import tracelamp

HEALTHY = {"gemm": 60_000, "add": 14_000}
TEXT = document(gpu_steps())


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (rb'get["w"]', 'get["w"]'),
        (rb'say "hi", then "bye"', 'say "hi", then "bye"'),
        (rb'f({"a"}) \"x\"', 'f({"a"}) "x"'),
        (rb"C:\users\new\model.py", r"C:\users\new\model.py"),
        (b"C:\\dir\\", "C:\\dir\\"),
        (b"two\nlines\x01", "two\nlines\x01"),
        (b"caf\xe9 \xc3\xa9", "caf\ufffd é"),
        (rb"half \ud800 pair", "half \ufffd pair"),
    ],
)
def test_names_that_were_not_escaped(tmp_path, written, name):
    run = load(tmp_path, TEXT.replace(b"gemm", written))
    assert times(run, "kernel") == {name: 60_000, "add": 14_000}
    assert findings(run) == {"json-repaired": 2}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"args": {}', b'"args": {"bandwidth": NaN, "x": -inf, "y": Infinity}'),
        (b'"args": {}', b'"args": {"x": [1, 2,], }, '),
        (b'"args": {}', b'"args": {"x": , "y": 1}'),
        (b"}]}", b"},]}"),
        (b"}}, {", b"}}, , {"),
        (b"}}, {", b"}}\n{"),
        (b"}}, {", b"}}, null, {"),
        (b'"traceEvents": [', b'"traceEvents": [,'),
        (b'"schemaVersion": 1', b'"traceName": "C:\\out\\t.json"'),
        (b"}]}", b'}], "traceName": "cut of'),
    ],
)
def test_faults_that_lose_no_event_are_warnings(tmp_path, old, new):
    run = load(tmp_path, TEXT.replace(old, new))
    assert times(run, "kernel") == HEALTHY
    assert set(findings(run)) == {"json-repaired"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"}]}", b"}, {}]}"),
        (b"}}, {", b"}}, {}, {"),
        (b'"args": {}', b'"args": null'),
        (b'"args": {}', b'"args": {"finished": "?", "name": 3, "x": [{"ph": "X"}, {"ph": "X"}]}'),
        (b'"correlation": 1}', b'"correlation": "1"}'),
        (b'"dur": 30', b'"dur": "30.0"'),
        (b'"ts": 1012', b'"ts": 1.012e3'),
        (b'"pid": 1,', b'"pid": "1",'),
    ],
)
def test_valid_oddities_are_no_finding(tmp_path, old, new):
    run = load(tmp_path, TEXT.replace(old, new))
    assert times(run, "kernel,op") == {("gemm", "aten::mm"): 60_000, ("add", "aten::add"): 14_000}
    assert findings(run) == {}


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (b'"gemm"', b'"gemm', "events-dropped"),
        (b'"gemm", ', b'"gemm" \0\0\0 ', "events-dropped"),
        (b'"dur": 30', b'"dur": NaN', "events-dropped"),
        (b'"dur": 30', b'"dur": 30,5', "events-dropped"),
        (b'"dur": 30, ', b"", "events-dropped"),
        (b'"ts": 1012', b'"ts": "soon"', "events-dropped"),
        (b'"ph": "X", "cat": "kernel"', b'"cat": "kernel"', "events-dropped"),
        (b'"ph": "X", "cat": "kernel"', b'"ph": "X"x", "cat": "kernel"', "events-dropped"),
        (b'"dur": 30', b'"dur": -30', "impossible-duration"),
        (b'"dur": 30', b'"dur": 1.8e19', "impossible-duration"),
        (b'"dur": 30', b'"dur": 3600000000', "impossible-duration"),
        (b'"ts": 1012', b'"ts": 1700000000000000', "impossible-duration"),
    ],
)
def test_a_lost_event_is_an_error_and_its_neighbours_are_kept(tmp_path, old, new, code):
    run = load(tmp_path, TEXT.replace(old, new, 1))
    assert times(run, "kernel") == {"gemm": 30_000, "add": 14_000}
    assert findings(run, "error") == {code: 1, "kernels-missing": 1}


def two_members(compress):
    return lambda data: compress(data[:500]) + compress(data[500:])


@pytest.mark.parametrize(
    "encode",
    [
        gzip.compress,
        two_members(gzip.compress),
        lambda data: gzip.compress(data) + bytes(100),
        lambda data: gzip.compress(gzip.compress(data)),
        zstandard.compress,
        two_members(zstandard.compress),
        lambda data: data.decode().encode("utf-8-sig"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data[data.index(b"[") : -1],
    ],
)
def test_containers_are_told_by_content(tmp_path, encode):
    (tmp_path / "misleading.txt").write_bytes(encode(TEXT))
    run = tracelamp.load(tmp_path / "misleading.txt")
    assert times(run, "kernel") == HEALTHY
    assert findings(run) == {}


@pytest.mark.parametrize(
    "damaged", [gzip.compress(TEXT)[:-8], TEXT + TEXT, gzip.compress(TEXT) + b"junk" * 9]
)
def test_damage_after_the_last_event_is_not_passed_over(tmp_path, damaged):
    run = load(tmp_path, damaged)
    assert times(run, "kernel") == HEALTHY
    assert findings(run, "error") == {"truncated": 1}


def test_a_cut_off_zstd_file_keeps_its_whole_blocks(tmp_path):
    data = zstandard.compress(document([op(f"op{at * 7919}", at * 10, 5) for at in range(9000)]))
    run = load(tmp_path, data[: len(data) * 2 // 3])
    assert 3000 < len(run.spans) < 9000
    assert findings(run) == {"truncated": 1}


@pytest.mark.parametrize(
    ("written", "ns"),
    [
        ("1712195495519695.812", 1712195495519695812),
        ("1712195495519695.05", 1712195495519695050),
        ('"1712195495519695.999"', 1712195495519695999),
        ("1712195495519695.0014", 1712195495519695001),
        ("1.712195495519695001e15", 1712195495519695001),
        ("7317654885203.049", 7317654885203049),
    ],
)
def test_times_are_exact_to_the_nanosecond(tmp_path, written, ns):
    earlier = ns // 1000 - 5
    run = load(
        tmp_path, document([op("a", earlier, 1), op("b", 777, 1)]).replace(b"777,", written.encode() + b",")
    )
    assert run.spans["start_ns"].to_list() == [0, ns - earlier * 1000]
