import codecs
import errno
import gzip
import json
import lzma
import math
import os
import tracemalloc
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overt import files
from overt.errors import InputError, MachineError
from overt.files import (
    MAX_DEPTH,
    open_atomic,
    open_text,
    parse_json,
    read_config_file,
    read_json,
    read_json_records,
    read_text,
    write_atomic,
)

TEXT = '{"a": "\u00e9\u2028\U0001f600"}\n\n{"a": 2}\n'
SAVED = {
    "plain": TEXT.encode(),
    "mark": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16-le without a mark": TEXT.encode("utf-16-le"),
    "utf-16-be without a mark": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "utf-32-be without a mark": TEXT.encode("utf-32-be"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "gzip": gzip.compress(TEXT.encode(), mtime=0),
    "xz": lzma.compress(TEXT.encode(), preset=0),
    "all at once": gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-16"), mtime=0),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file.json"


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_text(file, way):
    file.write_bytes(SAVED[way])
    assert read_text(file) == TEXT
    assert list(read_json_records(file)) == [(1, {"a": "\u00e9\u2028\U0001f600"}), (3, {"a": 2})]


@pytest.mark.parametrize("way", ["plain", "all at once"])
def test_a_pipe_is_read(way):
    reader, writer = os.pipe()
    os.write(writer, SAVED[way])
    os.close(writer)
    assert read_text(f"/dev/fd/{reader}") == TEXT
    os.close(reader)


def test_a_plain_file_may_be_named_gz(tmp_path):
    (tmp_path / "a.gz").write_text(TEXT)
    assert read_text(tmp_path / "a.gz") == TEXT


def test_files_joined_end_to_end_keep_working(file):
    file.write_bytes(2 * '{"a": 1}\n'.encode("utf-8-sig"))
    assert list(read_json_records(file)) == [(1, {"a": 1}), (2, {"a": 1})]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"a": "caf\u00e9"}'.encode("cp1252"), "not UTF-8 text near .*caf"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "damaged gzip"),
        (lzma.compress(TEXT.encode(), preset=0)[:-9], "damaged xz"),
        (b"PK\x03\x04\x14\x00\x8b\xfe", "not UTF-8 text near .*PK.*\n.*unpack"),
        (b"", "not valid JSON: Expecting value"),
    ],
    ids=["cp1252", "cut gzip", "cut xz", "zip", "empty"],
)
def test_what_is_no_text_is_named(file, data, message):
    file.write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_json(file)


def test_a_missing_file_and_a_folder_are_bad_input(file, tmp_path):
    for path in (file, tmp_path):
        with pytest.raises(InputError, match=f"cannot read {path}"):
            read_text(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"a": 1,\n\n}', r"line [24] .*\n.*trailing commas"),
        ('{"a": 1,\n"b": {"a": "\\"a\\": [{"},\n"\\u0061": 2}', 'key "a" is repeated at line 3'),
        ('{"a": "\\ud800", "a": 2}', 'the key "a" is repeated'),
        ('{"a": 1,\n// why\n"b": 2}', "line 2 .*\n.*no comments"),
        ('{"a": 1,\n"b": "x', "Unterminated string .* line 2"),
        ("\n" + "[" * 10**6, "nested more deeply"),
        ('["\\ud800",' + "[" * 10**6, "nested more deeply"),
        ("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "nested more deeply"),
        ("1" * 5000, "5000 digits"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_json_is_reported_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_json(text, "f")


def test_nesting_up_to_the_limit_passes():
    text = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert parse_json(text, "f") == json.loads(text)


@pytest.mark.parametrize(
    "text",
    ['"\\ud800"', '"\\udc00x"', '"\udcff"', "9" * 40, "1e400", "[NaN, -Infinity]"],
    ids=ascii,
)
def test_what_python_writes_is_read_as_json_reads_it(text):
    assert repr(parse_json(text, "f")) == repr(json.loads(text))


def test_a_sample_keeps_its_lone_surrogate(file):
    file.write_text(json.dumps({"a": "x\ud83d"}))
    assert list(read_json_records(file)) == [(1, {"a": "x\ud83d"})]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[yes, on, No, y, n]", [True, True, False, "y", "n"]),
        ("[1e-3, 1.0e-3, 010, 1:30, .inf]", ["1e-3", 0.001, 8, 90, math.inf]),
        ("2020-01-02", date(2020, 1, 2)),
        ("[Q:x, why?]", ["Q:x", "why?"]),
        ("1\t# a tab", 1),
    ],
)
def test_yaml_is_version_1_1_as_pyyaml_reads_it(tmp_path, text, value):
    (tmp_path / "a.yaml").write_text(f"a: {text}")
    assert read_config_file(tmp_path / "a.yaml") == {"a": value}


def test_size_limits(file, monkeypatch):
    file.write_text('{"a": 1}\n' + json.dumps("x" * (files.MIB - 2)) + "\n")
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        read_text(file, max_size=files.MIB)
    monkeypatch.setattr(files, "MAX_RECORD", files.MIB)
    assert len(list(read_json_records(file))) == 2
    monkeypatch.setattr(files, "MAX_RECORD", files.MIB - 1)
    with pytest.raises(InputError, match="line 2: one record is longer than the limit"):
        list(read_json_records(file))


def test_an_endless_line_is_refused_without_reading_it_all(file, monkeypatch):
    file.write_text('{"a": "' + "x" * 10**7)
    monkeypatch.setattr(files, "MAX_RECORD", 1000)
    tracemalloc.start()
    with pytest.raises(InputError, match="longer than the limit"):
        list(read_json_records(file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


@pytest.mark.parametrize("packer", [gzip, lzma])
def test_a_file_that_expands_too_far_is_refused_before_it_is_read(file, monkeypatch, packer):
    file.write_bytes(packer.compress(b"\n" * 2**22))
    monkeypatch.setattr(files, "MAX_EXPANDED", files.MIB)
    with pytest.raises(InputError, match=r"expands .* 1 MiB"), open_text(file):
        pytest.fail("it was opened")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(st.lists(VALUES, max_size=5), st.sampled_from([None, 2]), st.integers(1, 9))
def test_an_array_read_in_any_pieces_is_what_json_reads(tmp_path_factory, items, indent, chunk):
    path = tmp_path_factory.getbasetemp() / "array.json"
    path.write_text(json.dumps(items, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_CHUNK", chunk)
        assert [item for _, item in read_json_records(path)] == items


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"a": 1},\n{"a": 2},\n]', "line 4: .* at ']'\n.*trailing commas"),
        ('[\n{"a": 1}\n{"a": 2}]', "line 3: the array lacks a comma"),
        ('[\n{"a": 1},\n{"a":\n oops}' + ',{"a": 1}' * 10**5, "line 3: not valid JSON.*oops"),
        ('[\n{"a": 1},\n{"a": 1, "a": 2}]', 'line 3: the key "a" is repeated'),
        ('[\n{"a": 1}', "line 2: the array lacks .* its ]"),
        ("[1]\n[2]", "line 2: more text follows"),
        ('{"a": 1\n{"a": 2}\n', "line 1: not valid JSON"),
        ("{}\n" + "[" * 10**5, "line 2: nested more deeply"),
        ("{}\n" + "[" * 65 + "]" * 65, "line 2: nested more deeply"),
    ],
    ids=lambda value: value[:25],
)
def test_a_broken_record_is_reported_with_its_line(file, monkeypatch, text, message):
    file.write_text(text)
    monkeypatch.setattr(files, "MAX_RECORD", 10**5)
    with pytest.raises(InputError, match=message):
        list(read_json_records(file))


def test_a_write_keeps_the_mode_and_makes_folders(tmp_path):
    path = tmp_path / "new" / "file"
    write_atomic(path, "old")
    path.chmod(0o640)
    write_atomic(path, "new\r\n")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new\r\n", 0o640)


@pytest.mark.parametrize(
    ("failure", "reported"),
    [
        (OSError(errno.ENOSPC, "No space left"), MachineError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_write_loses_nothing(file, failure, reported):
    file.write_text("old")
    with pytest.raises(reported), open_atomic(file) as stream:
        stream.write("half")
        raise failure
    assert (file.read_text(), list(file.parent.iterdir())) == ("old", [file])


def test_a_pipe_is_written_to_and_not_replaced(file):
    os.mkfifo(file)
    reader = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    write_atomic(file, "text")
    assert (os.read(reader, 9), file.is_fifo()) == (b"text", True)
    os.close(reader)
