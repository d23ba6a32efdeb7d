"""Made-up problems in the format of LiveCodeBench's files on the Hub."""

import base64
import json
import pickle
import zlib

DOUBLES = "print(2 * int(input()))"


def as_json(cases, kind="stdin"):
    return json.dumps([{"input": i, "output": o, "testtype": kind} for i, o in cases])


def packed(pickled):
    return base64.b64encode(zlib.compress(pickled, 1)).decode()


def row(id, public=(("1\n", "2\n"),), private=(("5\n", "10\n"),), function=None, **fields):
    kind = "functional" if function else "stdin"
    return {
        "question_title": f"Title of {id}",
        "question_content": f"Solve {id}.",
        "platform": "leetcode" if function else "atcoder",
        "question_id": id,
        "contest_id": "contest",
        "contest_date": "2023-06-01T00:00:00",
        "starter_code": f"class Solution:\n    def {function}(self):\n        " if function else "",
        "difficulty": "easy",
        "public_test_cases": as_json(public, kind),
        "private_test_cases": packed(pickle.dumps(as_json(private, kind))),
        "metadata": json.dumps({"func_name": function} if function else {}),
    } | fields


def write_rows(folder, rows, name="test.jsonl"):
    """Write a file of problems where a task finds it, given `folder` as its data folder."""
    path = folder / "livecodebench" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.writelines(json.dumps(each) + "\n" for each in rows)
    return path
