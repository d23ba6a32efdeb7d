"""`overt.Sandbox`, as a training loop uses it."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import overt
from overt import Program
from tests.support.processes import wait_until


@pytest.fixture(scope="module")
def sandbox():
    with overt.Sandbox(workers=2, timeout=600) as sandbox:
        yield sandbox


def echoes(numbers):
    return [Program(f"n = {n}", "report_answer(n)") for n in numbers]


def answers(sandbox, numbers):
    return [int(outcome.answer) for outcome in sandbox.run(echoes(numbers))]


def sleeper():
    """A program that does not end, and a function that finds its process."""
    name = f"wait-{os.urandom(4).hex()}"
    code = f"import ctypes, time\nctypes.CDLL(None).prctl(15, b'{name}')\ntime.sleep(600)"
    found = lambda: [p for p in psutil.process_iter(["name"]) if p.info["name"] == name]  # noqa: E731
    return Program(code, ""), found


def descendants():
    return set(psutil.Process().children(recursive=True))


def test_outcomes_come_in_order(sandbox):
    slow = Program("import time\ntime.sleep(0.1)", "assert False")
    outcomes = sandbox.run(iter([slow, *echoes([1, 2, 1]), Program("def", "")]))
    assert all(isinstance(outcome, overt.Outcome) for outcome in outcomes)
    assert [o.answer or o.status for o in outcomes] == ["failed", "1", "2", "1", "syntax"]
    assert sandbox.run([]) == []


def test_it_works_where_sockets_have_a_default_timeout():
    socket.setdefaulttimeout(0.001)
    try:
        with overt.Sandbox(workers=1) as sandbox:
            assert answers(sandbox, [1, 2]) == [1, 2]
    finally:
        socket.setdefaulttimeout(None)


def test_threads_share_it_and_it_outlives_the_one_that_made_it():
    with ThreadPoolExecutor(1) as maker:
        sandbox = maker.submit(overt.Sandbox, workers=2, timeout=60).result()
    batches = [[*range(start, start + 20)] for start in range(0, 80, 20)]
    with sandbox, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda batch: answers(sandbox, batch), batches)) == batches


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"timout": 1}, "timeout"),
        ({"temperature": 1}, "does not take"),
        ({"workers": 0}, "workers"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(overt.ConfigError, match=message):
        overt.Sandbox(**settings)


@pytest.mark.parametrize(
    ("programs", "message"),
    [
        (Program("", ""), "not a list"),
        ("x = 1", "not a list"),
        ([("x = 1", "assert x")], r"programs\[0\] is of type tuple"),
        ([Program("", ""), Program(None, "")], r"programs\[1\].code"),
        ([Program("", "", "pyton")], "cannot run the language pyton"),
    ],
)
def test_what_is_no_list_of_programs_is_named(sandbox, programs, message):
    with pytest.raises(overt.InputError, match=message):
        sandbox.run(programs)


def test_a_fault_of_the_machine_raises_and_the_next_call_works(sandbox):
    program, found = sleeper()
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(sandbox.run, [program])
        wait_until(found, "the program to start")
        found()[0].parent().parent().kill()
        assert isinstance(call.exception(), overt.MachineError)
    assert answers(sandbox, [1, 2, 3]) == [1, 2, 3]


@pytest.mark.slow
def test_ctrl_c_ends_the_programs_of_that_call_alone(sandbox):
    (ours, find_ours), (theirs, find_theirs) = sleeper(), sleeper()

    def interrupt():
        wait_until(find_ours, "the program to start")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with ThreadPoolExecutor(2) as threads:
        other = threads.submit(sandbox.run, [theirs])
        wait_until(find_theirs, "the program to start")
        with pytest.raises(KeyboardInterrupt):
            threads.submit(interrupt)
            sandbox.run([ours, *(sleeper()[0] for _ in range(30))])
        assert answers(sandbox, [7]) == [7]
        assert find_ours() == []
        find_theirs()[0].kill()
        assert other.result()[0].status == "exited"


@pytest.mark.slow
def test_closing_ends_a_call_and_refuses_the_next():
    (program, found), sandbox = sleeper(), overt.Sandbox(timeout=600, workers=1)
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(sandbox.run, [program, *echoes(range(30))])
        wait_until(found, "the program to start")
        sandbox.close()
        assert "closed while" in call.exception().message
    sandbox.close()
    with pytest.raises(overt.InputError, match="has been closed"):
        sandbox.run(echoes([1]))


@pytest.mark.slow
def test_nothing_grows_and_nothing_is_left_without_close():
    before, files = descendants(), psutil.Process().num_fds()
    sandbox = overt.Sandbox(workers=1, timeout=60)

    def held():
        answers(sandbox, range(100))
        processes = descendants() - before
        return len(processes), sum(p.num_fds() for p in (psutil.Process(), *processes))

    assert held() == held()
    sandbox = None
    assert (descendants(), psutil.Process().num_fds()) == (before, files)


@pytest.mark.slow
def test_a_pickled_copy_works(sandbox):
    with pickle.loads(pickle.dumps(sandbox)) as copy:
        assert answers(copy, [1]) == [1]
    assert answers(sandbox, [2]) == [2]


FORKS = """
import os, sys, overt
forks = []
os.register_at_fork(before=lambda: forks.append(1))
sandbox = overt.Sandbox(timeout=60)
status = lambda: sandbox.run([overt.Program("x = 1", "assert x == 1")])[0].status
print(status(), len(forks), flush=True)
if not os.fork():
    print(status())
    sys.exit()
os.wait()
print(status())
"""


@pytest.mark.slow
def test_it_never_forks_the_caller_and_survives_the_callers_fork():
    command = [sys.executable, "-W", "ignore", "-c", FORKS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=True)
    assert (done.stdout, done.stderr) == ("passed 0\npassed\npassed\n", "")
