"""Runs a command as on another kernel: a seccomp filter gives that kernel's answers."""

import subprocess
import sys

_CREATE_RULESET, _MOUNT_SETATTR = 444, 442
_NO_LANDLOCK = f"refuse(errno.ENOSYS, {_CREATE_RULESET})"
KERNELS = {
    # Only a ruleset with scopes needs more than 16 bytes.
    "RHEL 9.7": f"refuse(errno.EINVAL, {_CREATE_RULESET}, seccomp.Arg(1, seccomp.GT, 16))",
    "RHEL 9.2": _NO_LANDLOCK,
    "RHEL 8": f"{_NO_LANDLOCK}; refuse(errno.ENOSYS, {_MOUNT_SETATTR})",
    "Docker": "refuse(errno.EPERM, 'unshare')",
    "Docker on RHEL 8": f"{_NO_LANDLOCK}; refuse(errno.EPERM, 'unshare')",
}
_WRAPPER = """
import errno, os, sys, pyseccomp as seccomp
rules = seccomp.SyscallFilter(seccomp.ALLOW)
refuse = lambda number, *call: rules.add_rule(seccomp.ERRNO(number), *call)
exec(sys.argv[1])
rules.load()
os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
"""


def python_on(kernel, *arguments):
    command = [sys.executable, "-c", _WRAPPER, KERNELS[kernel], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
