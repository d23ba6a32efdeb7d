"""Makes a skip fail in CI, unless its reason is expected there.

Otherwise a toolchain, a server or a browser could go missing, and its tests with it, unnoticed.
`.ci/run` sets OVERT_CI=run. A script to which tests are left, such as `.ci/keras`, sets its name.
"""

import os
import re

import pytest

EXPECTED = (
    r"needs an NVIDIA card",
    r"needs OVERT_TEST_HEAVY=1",
    r"needs TRITON_INTERPRET=1",  # test_interpreted.py runs these in a process of its own.
    r"\.ci/(?P<script>keras|conda|vllm|slurm) runs this test",
    r"does not apply: .+",  # No installation would make this case run.
    # Quantising is tested without bitsandbytes, and these four files are not among CI's data.
    r"could not import 'bitsandbytes': No module named 'bitsandbytes'",
    r"the data folder lacks multipl-e/mbpp-(lua|php|pl|rb)-reworded\.jsonl",
)


def is_expected(reason, script):
    """A test that is left to another script must not skip in that script itself."""
    matches = (re.fullmatch(pattern, reason) for pattern in EXPECTED)
    return any(match and match.groupdict().get("script") != script for match in matches)


def fail_unexpected_skip(report):
    script = os.environ.get("OVERT_CI")
    if script and report.skipped and not hasattr(report, "wasxfail"):
        path, line, message = report.longrepr
        reason = message.removeprefix("Skipped: ")
        if not is_expected(reason, script):
            report.outcome = "failed"
            report.longrepr = (
                f"{path}:{line} skips in .ci/{script}: {reason}\n"
                "Install what it needs there, or give a reason that tests/support/skips.py expects."
            )
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_unexpected_skip((yield))
