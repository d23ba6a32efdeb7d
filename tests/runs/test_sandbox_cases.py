"""`Sandbox` takes cases of input and output in place of tests."""

import math

import pytest

import overt

SUM = "print(sum(map(int, input().split())))"
SAME = "def same(x): return x"


@pytest.fixture(scope="module", params=["separate", "shared"])
def sandbox(request):
    with overt.Sandbox(isolation=request.param, timeout=60) as sandbox:
        yield sandbox


@pytest.mark.slow
def test_each_case_is_one_test(sandbox):
    programs = [
        overt.Program(SUM, cases=[{"input": "1 2", "output": "4"}, ("2 2\n", "4\n")]),
        overt.Program(SAME, entry_point="same", cases=[([1], 1), (((1, 2),), (1, 2))]),
        overt.Program(SAME, cases={"fn_name": "same", "inputs": [["a"]], "outputs": ["a"]}),
        overt.Program(SAME, entry_point="same", cases=[([-math.inf], -math.inf)]),
        overt.Program(SAME, entry_point="same", cases=[([1], [1])]),
    ]
    counts = [(o.status, o.tests_passed, o.tests_total) for o in sandbox.run(programs)]
    assert counts == [("failed", 1, 2), ("passed", 2, 2), *[("passed", 1, 1)] * 2, ("failed", 0, 1)]


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"cases": []}, "cases is empty"),
        ({"cases": ["1 2"]}, "no input with its output"),
        ({"cases": [{"input": "1 2"}]}, "no text as its output"),
        ({"cases": [("1", "1")], "tests": "assert 1"}, "both tests and cases"),
        ({"cases": [("1", "1")], "language": "bash"}, "cases need Python"),
        ({"cases": [([1], {1})], "entry_point": "same"}, "no JSON value"),
        ({"cases": [("1", "1")], "files": {"../a": ""}}, "would leave the program's folder"),
    ],
)
def test_cases_that_cannot_be_used_are_refused(sandbox, fields, told):
    with pytest.raises(overt.InputError, match=rf"programs\[1\]: .*{told}"):
        sandbox.run([overt.Program(SAME, "assert same(1)"), overt.Program(SUM, **fields)])
