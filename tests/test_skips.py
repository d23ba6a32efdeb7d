"""In CI, a skip fails the run unless its reason is expected."""

import pytest

pytest_plugins = ["pytester"]

REASON = "chromium is not on the PATH"
UNEXPECTED = {
    "call": f"def test_it(): pytest.skip({REASON!r})",
    "mark": f"@pytest.mark.skipif(True, reason={REASON!r})\ndef test_it(): pass",
    "bare_mark": "@pytest.mark.skip\ndef test_it(): pass",
    "fixture": f"@pytest.fixture\ndef tool(): pytest.skip({REASON!r})\ndef test_it(tool): pass",
    "no_cases": "@pytest.mark.parametrize('case', [])\ndef test_it(case): pass",
    "module": f"pytest.skip({REASON!r}, allow_module_level=True)",
    "import": "pytest.importorskip('a_missing_package')",
}


@pytest.fixture
def run_in(pytester, pytestconfig, monkeypatch):
    """Run some test files under the project's own conftest, as the script `.ci/NAME` would."""
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=":")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest("from tests.conftest import pytest_configure")

    def run(script, files, *flags):
        monkeypatch.setenv("OVERT_CI", script)
        for name, text in files.items():
            pytester.makepyfile(**{f"test_{name}": f"import pytest\n{text}"})
        return pytester.runpytest_subprocess("--continue-on-collection-errors", *flags)

    return run


@pytest.mark.parametrize("flags", [(), ("-p", "xdist.plugin", "-n", "1")], ids=["alone", "xdist"])
def test_every_way_to_skip_fails_and_names_its_reason(run_in, flags):
    result = run_in("run", UNEXPECTED, *flags)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.assert_outcomes(failed=1, errors=len(UNEXPECTED) - 1)
    result.stdout.fnmatch_lines([f"*test_call.py:2 skips in .ci/run: {REASON}"])


def test_outside_ci_they_stay_skips(run_in):
    run_in("", UNEXPECTED).assert_outcomes(skipped=len(UNEXPECTED))


def test_expected_skips_and_expected_failures_pass(run_in):
    files = {
        "card": "def test_it(): pytest.skip('needs an NVIDIA card')",
        "heavy": "@pytest.mark.skip(reason='needs OVERT_TEST_HEAVY=1')\ndef test_it(): pass",
        "module": "pytest.skip('.ci/keras runs this test', allow_module_level=True)",
        "xfail": "@pytest.mark.xfail\ndef test_it(): assert False",
    }
    run_in("run", files).assert_outcomes(skipped=3, xfailed=1)


def test_a_script_cannot_leave_a_test_to_itself(run_in):
    files = {"keras": "def test_it(): pytest.skip('.ci/keras runs this test')"}
    run_in("keras", files).assert_outcomes(failed=1)
