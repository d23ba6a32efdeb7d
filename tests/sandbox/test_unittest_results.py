"""A failing unittest case fails the program, unless the tests themselves judge its result."""

import pytest

import overt

CASE = """import unittest
class Form:
    errors = []
def is_clean(form):
    {helper}
class T(unittest.TestCase):
    def test_form(self):
        self.assertEqual(Form.errors, [])
    def test_f(self):
        self.assertEqual(f(), 1)
"""
NESTED = """import unittest
class T(unittest.TestCase):
    def test_f(self):
        result = unittest.TestResult()
        unittest.FunctionTestCase(lambda: self.assertNotEqual(f(), 1)).run(result)
        self.assertEqual(len(result.failures), 1)
"""
TESTS = [
    CASE.format(helper="assert not form.errors"),
    CASE.format(helper="pass") + "unittest.main(exit=False)",
    CASE.format(helper="pass") + "assert unittest.main(exit=False).result.wasSuccessful()",
    NESTED,
    NESTED + "unittest.main(exit=False)",
]


@pytest.mark.parametrize("isolation", ["shared", "separate"])
def test_an_assertion_on_errors_does_not_hide_a_failure(isolation):
    programs = [overt.Program(f"def f(): return {n}", tests) for tests in TESTS for n in (1, 2)]
    with overt.Sandbox(workers=1, isolation=isolation) as sandbox:
        statuses = [outcome.status for outcome in sandbox.run(programs)]
    assert statuses == ["passed", "failed"] * len(TESTS)
