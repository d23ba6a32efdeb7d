"""Grades a patch in a fresh workspace, by the steps of the authors' harness."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from overt.errors import MachineError, some_of
from overt.records import CommandResult, Outcome, Status
from overt.tasks.builtin.swebench import grader
from overt.tasks.builtin.swebench.patches import changed_files, touched_tests
from overt.workspaces.workspace import Workspace

FOLDER = "/testbed"
MAX_LOG = 50_000_000
"""The most characters of a log that is graded."""

_PATCH_FILE, _SCRIPT_FILE = "/tmp/patch.diff", "/eval.sh"
_APPLY_COMMANDS = (
    "git apply --verbose",
    "git apply --verbose --3way",
    "git apply --verbose --reject",
    "patch --batch --forward --fuzz=5 -p1 -i",
)
_REMOVE_NEW = 'for path; do git cat-file -e "HEAD:$path" || rm -f -- "$path"; done'
"""A test file that the patch has added first would keep the real tests from being applied."""
_START, _END = ">>>>> Start Test Output", ">>>>> End Test Output"
_FIRST_FAILURE = re.compile(r"^=++ (?:FAILURES|ERRORS) =|^={70}\n(?:FAIL|ERROR): ", re.M)
_PROGRESS = re.compile(r"^(?:Checking patch |Hunk #\d+ succeeded ).*\n", re.M)
_SHOWN = 3000


def grade(instance: Mapping[str, Any], patch: str, timeout: float, workspace: Workspace) -> Outcome:
    """Apply `patch`, run the instance's eval script, and let the authors' package read the log."""
    workspace.write(_SCRIPT_FILE, grader.eval_script(instance))
    check_image(instance["image"], workspace)
    test_patch = instance.get("test_patch") or ""
    if patch and (refusal := _apply(patch, timeout, workspace)):
        outcome = Outcome("error", f"The patch does not apply.\n\n{refusal}")
    else:
        if shared := sorted(changed_files(patch) & changed_files(test_patch)):
            workspace.exec(["/bin/bash", "-c", _REMOVE_NEW, "remove", *shared], cwd=FOLDER)
        command = ["/bin/bash", _SCRIPT_FILE]
        outcome = _judge(instance, workspace.exec(command, timeout=timeout, max_output=MAX_LOG))
    tests = touched_tests(patch, test_patch, instance.get("patch") or "")
    return replace(outcome, touched_tests=tests)


def check_image(image: str, workspace: Workspace) -> None:
    """Raise unless the image has what every instance needs, so that no patch is blamed for it."""
    command = ["/bin/bash", "-c", f"git --version > /dev/null && ls -d {FOLDER}/.git"]
    result = workspace.exec(command, cwd="/")
    if result.exit_code:
        raise MachineError(
            f"the image {image} cannot be used: {result.output.strip()[-500:]}",
            f"give it /bin/bash, git, and the project's repository in {FOLDER}",
        )


def _apply(patch: str, timeout: float, workspace: Workspace) -> str | None:
    """Try each of the authors' commands. If none works, return what the first and last said."""

    def run(command: str) -> CommandResult:
        return workspace.exec(command, cwd=FOLDER, timeout=timeout)

    workspace.write(_PATCH_FILE, patch.encode(errors="surrogatepass"))
    failures: list[str] = []
    for command in _APPLY_COMMANDS:
        if failures:
            run("git checkout -- . ; git clean -fd")
        result = run(f"{command} {_PATCH_FILE}")
        if result.exit_code == 0:
            return None
        complaints = _PROGRESS.sub("", result.output)[: _SHOWN // 2]
        failures.append(f"$ {result.command}\n{complaints}")
    is_applied = run(f"git apply --check --reverse {_PATCH_FILE}").exit_code == 0
    return None if is_applied else f"{failures[0]}\n{failures[-1]}"


def _judge(instance: Mapping[str, Any], result: CommandResult) -> Outcome:
    log = result.output

    def ungraded(status: Status, why: str) -> Outcome:
        return Outcome(status, _explained(why, log))

    if result.timed_out:
        return ungraded("timeout", "The tests did not end within the time limit.")
    if result.omitted:
        return ungraded("output", f"The tests printed more than {MAX_LOG:,} characters.")
    try:
        report = grader.eval_report(instance, log)
    except TimeoutError:
        return ungraded("timeout", f"The log took more than {grader.MAX_SECONDS} s to parse.")
    if "exception" in report:
        return ungraded("error", f"{instance['log_parser']} raised {report['exception']}")
    if "tests_status" not in report:
        guess = report.get("infra_failure_reason")
        why = "The log shows no test that ran, or its tests passed although their command failed."
        return ungraded("error", f"{why} swebench suspects: {guess}." if guess else why)
    kinds = report["tests_status"].values()
    failed = tuple(test for kind in kinds for test in kind["failure"])
    passed = sum(len(kind["success"]) for kind in kinds)
    total = passed + len(failed)
    if report["resolved"]:
        return Outcome("passed", _setup_errors(log), tests_passed=passed, tests_total=total)
    names = some_of([test[:200] for test in failed], 5)
    output = _explained(f"{len(failed)} of {total} required tests did not pass: {names}", log)
    return Outcome("failed", output, tests_passed=passed, tests_total=total, failed_tests=failed)


def _explained(why: str, log: str) -> str:
    """Put after `why` the parts of the log that tell most: the first failure, and the end."""
    marked = log.partition(_START)[2].partition(_END)[0]
    tests = (marked.removeprefix("'").removesuffix("+ : '") or log).strip()
    failure = _FIRST_FAILURE.search(tests)
    if failure and len(tests) - failure.start() > _SHOWN:
        excerpt = f"{tests[failure.start() :][: _SHOWN * 2 // 3]}\n[...]\n{tests[-_SHOWN // 3 :]}"
    else:
        excerpt = tests[-_SHOWN:]
    return "\n\n".join(filter(None, [why, _setup_errors(log), excerpt]))


def _setup_errors(log: str) -> str:
    """Quote git's errors before the tests: the script goes on if the test patch does not apply."""
    errors = re.findall(r"(?m)^error: .*", log.partition(_START)[0])
    return "\n".join(["Before the tests, the eval script said:", *errors])[-600:] if errors else ""
