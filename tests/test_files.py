import codecs
import errno
import gzip
import io
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overt import files
from overt.errors import InputError, MachineError
from overt.files import (
    MAX_DEPTH,
    json_records,
    open_atomic,
    open_text,
    parse_json,
    read_json,
    read_json_lines,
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
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "gzip": gzip.compress(TEXT.encode(), mtime=0),
    "all at once": gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-16"), mtime=0),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file.json"


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_text(file, way):
    file.write_bytes(SAVED[way])
    assert read_text(file) == TEXT
    assert list(read_json_lines(file)) == [(1, {"a": "\u00e9\u2028\U0001f600"}), (3, {"a": 2})]


def test_files_joined_end_to_end_keep_working(file):
    file.write_bytes(2 * '{"a": 1}\n'.encode("utf-8-sig"))
    assert list(read_json_lines(file)) == [(1, {"a": 1}), (2, {"a": 1})]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"a": "caf\u00e9"}'.encode("cp1252"), "not UTF-8 text near .*caf"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], "damaged gzip"),
        (b"PK\x03\x04....", "zip archive"),
        (b"", "empty"),
    ],
    ids=["cp1252", "cut gzip", "zip", "empty"],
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
        ('{\n"a": 1,\n\n}', "line 2: a trailing comma"),
        ('{"a":\n[1,\n2,]}', "line 3: a trailing comma"),
        ('{"a": 1,\n"b": {"a": "\\"a\\": [{"},\n"\\u0061": 2}', "line 3: the key .* is repeated"),
        ('{"a": 1,\n// why\n"b": 2}', "line 2: .*\n.*remove the comment"),
        ("{'a': 1}", "double quotes"),
        ('{"a":\nTrue}', "line 2: .*\n.*true, false and null"),
        ('{"a": 1,\n"b": "x', "line 2: the JSON is cut short"),
        ("\n" + "[" * 10**6, "line 2: .* nested more deeply"),
        ("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "nested more deeply"),
        ("1" * 5000, "too many digits"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_json_is_reported_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_json(text, "f")


def test_nesting_up_to_the_limit_passes():
    text = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert parse_json(text, "f") == json.loads(text)


def test_size_limits(file):
    file.write_text('{"a": 1}\n' + json.dumps("x" * 98) + "\n")
    assert len(list(read_json_lines(file, max_line=100))) == 2
    with pytest.raises(InputError, match=r"line 2: .* limit of 99"):
        list(read_json_lines(file, max_line=99))
    with pytest.raises(InputError, match="larger than the limit of 50"):
        read_text(file, max_size=50)


def test_an_endless_line_is_refused_without_reading_it_all():
    stream = io.StringIO('{"a": "' + "x" * 10**7)
    with pytest.raises(InputError, match="longer than the limit"):
        list(json_records(stream, "f", max_record=1000))
    assert stream.tell() < 10**5


def test_a_gzip_file_that_expands_too_far_is_refused_before_it_is_read(file):
    file.write_bytes(gzip.compress(b"\n" * 2**22))
    with pytest.raises(InputError, match=r"expands .* 1 MiB"), open_text(file, max_expanded=2**20):
        pytest.fail("it was opened")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(st.lists(VALUES, max_size=5), st.sampled_from([None, 2]), st.integers(1, 9))
def test_an_array_read_in_any_pieces_is_what_json_reads(items, indent, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_CHUNK", chunk)
        stream = io.StringIO(json.dumps(items, indent=indent))
        assert [item for _, item in json_records(stream, "f")] == items


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"a": 1},\n{"a": 2},\n]', "line 3: a trailing comma"),
        ('[\n{"a": 1}\n{"a": 2}]', "line 3: a comma is missing"),
        ('[\n{"a": 1},\n{"a":\n oops}' + ',{"a": 1}' * 10**5, "line 4: not valid JSON"),
        ('[\n{"a": 1},\n{"a": 1, "a": 2}]', 'line 3: the key "a" is repeated'),
        ('[\n{"a": 1}', "line 2: the JSON is cut short"),
        ("[1]\n[2]", "line 2: more text follows"),
        ('{"a": 1\n{"a": 2}\n', "line 1: the JSON is cut short"),
    ],
    ids=lambda value: value[:25],
)
def test_a_broken_record_is_reported_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        list(json_records(io.StringIO(text), "f", max_record=10**5))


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
