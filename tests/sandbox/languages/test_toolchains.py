import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from overt.errors import InputError, MachineError
from overt.records import Program
from overt.sandbox.inside.messages import ResourceLimits
from overt.sandbox.languages import LANGUAGES, toolchains
from overt.sandbox.languages.row import BuildCache, Library
from overt.sandbox.languages.search import find_installation
from overt.sandbox.languages.toolchains import cached
from overt.sandbox.scorer import LocalScorer
from tests.support.toolchains import judge, other_than

TESTS = "set -e\n[[ $(f) = 1 ]]"
RIGHT = "f() { echo 1; }"


@pytest.fixture
def sandbox():
    with LocalScorer() as box:
        yield box


@pytest.fixture
def row(monkeypatch, tmp_path):
    """Changes Bash's row, so that a shell script can play a compiler."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda **fields: monkeypatch.setitem(
        LANGUAGES, "bash", replace(LANGUAGES["bash"], **fields)
    )


def spin(seconds):
    """Bash that takes this much CPU time on any processor."""
    ticks = round(seconds * os.sysconf("SC_CLK_TCK"))
    return f"until read -ra s < /proc/self/stat; ((s[13] + s[14] > {ticks})); do :; done"


def bash(sandbox, code, **limits):
    return judge(sandbox, {0: Program(code, TESTS, "bash")}, **limits)[0]


@pytest.mark.parametrize(
    ("code", "status"),
    [
        (RIGHT, "passed"),
        ("f() { echo 2; }", "failed"),
        ("f() { echo 2; }; trap 'exit 0' EXIT", "exited"),
        ("cat main.sh; env; exit 0", "exited"),
        ("cat <<END", "exited"),
        (RIGHT + "; trap 'exit 3' EXIT", "error"),
        ("f() {", "syntax"),
        ("while :; do :; done", "timeout"),
        (RIGHT + " # \ud83d", "passed"),
    ],
)
def test_only_tests_that_reach_their_end_pass(sandbox, code, status):
    assert bash(sandbox, code, timeout=1 if status == "timeout" else 20).status == status


def test_the_sentinel_is_not_stored(sandbox):
    assert bash(sandbox, RIGHT + "; echo hello").output == "hello"


def test_a_missing_tool_is_an_error_with_an_install_hint(sandbox, row):
    row(tools=("bash", "overt-no-such-tool"))
    with pytest.raises(MachineError, match=r"(?s)overt-no-such-tool.*apt install bash"):
        sandbox.check("bash")


def test_an_unknown_language_gets_a_suggestion(sandbox):
    with pytest.raises(InputError, match="did you mean javascript"):
        sandbox.check("javascrip")


def test_a_toolchain_that_passes_wrong_code_is_refused(sandbox, row):
    row(probe=("f() { echo ANSWER; }", "[[ $(f) = 1 ]]"))
    with pytest.raises(MachineError, match="known to be wrong gets the status passed"):
        sandbox.check("bash")


def test_a_library_is_looked_for_where_the_user_says(row, tmp_path, monkeypatch):
    row(library=Library("own-*.jar", ("/usr/share/java",)))
    with pytest.raises(MachineError, match="OVERT_LIBRARY_PATH"):
        find_installation("bash", LANGUAGES["bash"])
    (tmp_path / "own-1.jar").touch()
    monkeypatch.setenv("OVERT_LIBRARY_PATH", str(tmp_path))
    found = find_installation("bash", LANGUAGES["bash"])
    assert found.library == str(tmp_path / "own-1.jar")
    assert found.version.endswith(f", {found.library} from OVERT_LIBRARY_PATH")


def test_only_what_reaches_a_toolchain_is_recorded(row, monkeypatch):
    row(inherit=("OWN_PATH",), library=Library("sh", ("/bin",)))
    plain = find_installation("bash", LANGUAGES["bash"]).version
    assert re.fullmatch(r"bash [\d.]+", plain)
    monkeypatch.setenv("OVERT_LIBRARY_PATH", "/nowhere")
    monkeypatch.setenv("OWN_PATH", "/own")
    with LocalScorer() as sandbox:
        assert sandbox.check("bash").startswith(f"{plain}, OWN_PATH=/own")
        assert bash(sandbox, f"echo $OWN_PATH; {RIGHT}").output == "/own"


@pytest.mark.slow
def test_the_runtime_is_recorded_beside_the_compiler():
    version = find_installation("typescript", LANGUAGES["typescript"]).version
    assert re.fullmatch(r"tsc [\d.]+, node [\d.]+", version)


def test_a_cache_is_built_again_when_a_library_beside_its_own_changes(row, tmp_path):
    crates = tmp_path / "crates"
    (crates / "md5").mkdir(parents=True)
    row(library=Library("md5*", (str(crates),)))
    found, recipe = find_installation("bash", LANGUAGES["bash"]), BuildCache({}, "")
    first = cached(recipe, found, Path.mkdir)
    assert cached(recipe, found, Path.mkdir) == first
    (crates / "rand-0.8.5").mkdir()
    assert cached(recipe, found, Path.mkdir) != first


@pytest.mark.parametrize("prefix", ["", ".local"])
def test_a_tool_in_the_home_folder_does_not_open_that_folder(tmp_path, monkeypatch, prefix):
    private = tmp_path / prefix / "share"
    private.mkdir(parents=True)
    (tmp_path / prefix / "bin").mkdir()
    shutil.copy(shutil.which("bash"), tmp_path / prefix / "bin")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / prefix / "bin"))
    readable = find_installation("bash", LANGUAGES["bash"]).readable
    assert readable == (str(tmp_path / prefix / "bin" / "bash"),)


def test_a_version_managers_shim_is_seen_through(tmp_path, monkeypatch, row):
    real = shutil.which("bash")
    (tmp_path / "bash").write_text(f'#!/bin/sh\nexec {real} "$@"\n')
    (tmp_path / "bash").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    row(locate="bash -c echo${IFS}$BASH")
    assert find_installation("bash", LANGUAGES["bash"]).tools == {"bash": real}


@pytest.mark.slow
def test_the_compilers_time_is_not_the_programs(sandbox, row):
    row(build="bash cc", files={"cc": f"if grep -q slow main.sh; then {spin(1.2)}; fi"})
    assert bash(sandbox, RIGHT + " # slow", timeout=1).status == "passed"


@pytest.mark.slow
def test_code_that_hangs_a_working_compiler_does_not_compile(sandbox, row, monkeypatch):
    monkeypatch.setattr(toolchains, "BUILD_LIMITS", ResourceLimits(cpu_seconds=1, memory_mb=512))
    row(build="bash cc", files={"cc": "if grep -q hang main.sh; then while :; do :; done; fi"})
    outcome = bash(sandbox, RIGHT + " # hang")
    assert (outcome.status, outcome.output[:24]) == ("syntax", "the compiler was stopped")


def test_a_compiler_that_breaks_during_a_run_is_the_machines_fault(sandbox, row, tmp_path):
    (tmp_path / "cc").write_text("true")
    row(build=f"bash {tmp_path}/cc", readable=(str(tmp_path / "cc"),))
    assert bash(sandbox, RIGHT).status == "passed"
    (tmp_path / "cc").write_text("echo No space left on device; exit 1")
    with pytest.raises(MachineError, match="No space left"):
        bash(sandbox, RIGHT)


def test_limits_that_no_program_could_meet_are_an_error(sandbox, row):
    row(run="bash runtime", files={"runtime": f"{spin(0.2)}; . ./main.sh"})
    with pytest.raises(InputError, match="--timeout"):
        bash(sandbox, RIGHT, timeout=0.1)


def test_a_cache_is_built_once_and_candidates_cannot_change_it(row, tmp_path):
    recipe = BuildCache({"make": "echo $RANDOM$RANDOM > cache/made"}, "bash make")
    row(cache=recipe, env={"CACHE": "{cache}"})
    code = (
        "cat $CACHE/made; { echo x > $CACHE/made; rm $CACHE/made; touch $CACHE/new; } 2>/dev/null"
    )
    seen = []
    for _ in range(2):
        with LocalScorer() as sandbox:
            seen.append(bash(sandbox, f"{code}\n{RIGHT}").output)
    (made,) = tmp_path.glob("cache/overt/toolchains/*/*")
    assert seen == [made.read_text().strip()] * 2
    assert seen[0].isdigit()


def test_a_cache_that_fails_to_build_is_not_kept(sandbox, row, tmp_path):
    row(cache=BuildCache({"make": "touch cache/half; echo broken; exit 1"}, "bash make"))
    with pytest.raises(MachineError, match="broken"):
        sandbox.check("bash")
    assert not list(tmp_path.glob("cache/overt/toolchains/*/*"))


@pytest.mark.slow
def test_the_compiler_cannot_read_the_users_files(sandbox, tmp_path):
    (tmp_path / "answer.h").write_text("int f() { return 1; }")
    program = Program(f'#include "{tmp_path}/answer.h"', LANGUAGES["cpp"].probe[1], "cpp")
    assert other_than("syntax", judge(sandbox, {0: program})) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("cpp", "#define NDEBUG\n#include <assert.h>\nint f() { return 2; }"),
        ("javascript", "console.assert = () => {}; function f() { return 2; }"),
    ],
)
def test_code_cannot_switch_the_assertions_off(sandbox, language, code):
    program = Program(code, LANGUAGES[language].probe[1], language)
    assert other_than("failed", judge(sandbox, {0: program})) == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("javascript", "const all = []; for (;;) all.push(new Array(1e6).fill(1));"),
        ("java", "class Problem { static int f() { return new long[1 << 28].length; }"),
    ],
)
def test_running_out_of_memory_is_told_from_an_error(sandbox, language, code):
    program = Program(code, LANGUAGES[language].probe[1], language)
    assert other_than("memory", judge(sandbox, {0: program}, memory_mb=256)) == {}
