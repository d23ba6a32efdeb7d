"""The system calls that a program may make. libseccomp knows their numbers on each processor.

Any call that is not listed fails with ENOSYS, so a newer kernel opens no new way to escape.
"""

import errno
import fcntl
import os
import socket
import tempfile
import termios
from functools import cache

import pyseccomp as seccomp

from overt.sandbox.inside.messages import read_file
from overt.sandbox.inside.process.confinement import OWN_PID
from overt.sandbox.inside.process.landlock import RESTRICT

_ALLOWED = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close
    close_range dup dup2 dup3 pipe pipe2 sendfile splice tee copy_file_range creat ftruncate
    fsync fdatasync flock fadvise64 readahead stat fstat lstat newfstatat statx statfs fstatfs
    access faccessat faccessat2 readlink readlinkat getdents getdents64 getcwd chdir fchdir umask
    mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat
    mknod mknodat
    brk mmap munmap mremap mprotect madvise msync mincore mlock munlock membarrier memfd_create
    get_mempolicy
    fork vfork execve execveat exit exit_group wait4 waitid arch_prctl prctl set_tid_address
    set_robust_list rseq futex futex_waitv sched_yield sched_getaffinity sched_getparam
    sched_getscheduler sched_get_priority_max sched_get_priority_min getcpu getpriority
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    sigaltstack signalfd signalfd4 restart_syscall pause alarm getitimer setitimer
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete
    timerfd_create timerfd_settime timerfd_gettime
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2
    sendto recvfrom sendmsg recvmsg shutdown getsockname getpeername getsockopt setsockopt
    getpid getppid gettid getuid geteuid getgid getegid getresuid getresgid getgroups getpgid
    getpgrp getsid capget getrlimit setrlimit getrusage uname sysinfo getrandom
    setuid setgid setresuid setresgid landlock_restrict_self
"""
_REFUSED = "socket connect bind listen accept accept4 ptrace mount unshare setns chroot"
_UNSUPPORTED = """
    fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr
    fsetxattr removexattr lremovexattr fremovexattr
"""
"""They fail as on a file system that lacks them, which callers such as `shutil.copy2` expect."""
_IGNORED = "setsid setpgid sched_setscheduler sched_setparam setpriority"
"""These succeed and do nothing, so a program stays in the group that is measured and killed."""
_METADATA = "chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat utimensat"
"""Landlock does not cover these. Read-only mounts do; without them they succeed and do nothing."""
_SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"
_FCNTL = "DUPFD DUPFD_CLOEXEC GETFD SETFD GETFL SETFL GETLK SETLK SETLKW GETPIPE_SZ SETPIPE_SZ"
"""It omits the commands that make the kernel signal another process or change a file."""
_NEW_NAMESPACES = 0x7E020000
_SOCKET_TYPE = 0xF
_NUMBERS = {"landlock_restrict_self": RESTRICT}
"""The numbers of system calls that an older libseccomp does not know by name."""


class _Filter:
    def __init__(self, default: int) -> None:
        self._rules = seccomp.SyscallFilter(default)

    def add(self, action: int, names: str, *conditions: tuple[int, ...]) -> None:
        for name in names.split():
            # A negative number is a call that this processor or this libseccomp does not have.
            number = _NUMBERS.get(name) or seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)
            if number >= 0:
                self._rules.add_rule(action, number, *(seccomp.Arg(*c) for c in conditions))

    def as_bpf(self) -> bytes:
        with tempfile.TemporaryFile() as file:
            self._rules.export_bpf(file)
            return read_file(file.fileno())


@cache
def build_signals_filter() -> bytes:
    """A BPF filter that lets a process signal only the process that loaded the filter."""
    rules = _Filter(seccomp.ALLOW)
    rules.add(seccomp.ERRNO(errno.EPERM), _SIGNALS, (0, seccomp.NE, OWN_PID))
    return rules.as_bpf()


@cache
def build_filter(read_only_mounts: bool, truncation_guarded: bool) -> bytes:
    """The main BPF filter. It allows what other protections cover: the arguments, and signals."""
    rules = _Filter(seccomp.ERRNO(errno.ENOSYS))
    add, refuse = rules.add, seccomp.ERRNO(errno.EPERM)
    allow, equal, masked = seccomp.ALLOW, seccomp.EQ, seccomp.MASKED_EQ
    add(allow, f"{_ALLOWED} {_SIGNALS}")
    add(refuse, _REFUSED)
    add(seccomp.ERRNO(errno.EOPNOTSUPP), _UNSUPPORTED)
    add(seccomp.ERRNO(0), _IGNORED)
    add(allow if read_only_mounts else seccomp.ERRNO(0), _METADATA)
    add(allow if truncation_guarded else refuse, "truncate")
    add(allow, "clone", (0, masked, _NEW_NAMESPACES, 0))
    add(allow, "prlimit64 sched_setaffinity", (0, equal, 0))
    # A datagram pair could still send to any socket that has a name.
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        add(allow, "socketpair", (0, equal, socket.AF_UNIX), (1, masked, _SOCKET_TYPE, kind))
    # Before Linux 6.2, Landlock lets a file that is opened for reading be truncated.
    for name, flags in (("open", 1), ("openat", 2)):
        for mask, value in (
            (os.O_TRUNC, 0),
            (os.O_ACCMODE, os.O_WRONLY),
            (os.O_ACCMODE, os.O_RDWR),
        ):
            add(allow, name, (flags, masked, mask, value))
    for name in _FCNTL.split():
        add(allow, "fcntl", (1, equal, getattr(fcntl, f"F_{name}")))
    for name in ("TCGETS", "TIOCGWINSZ", "FIONREAD", "FIONBIO", "FIOCLEX", "FIONCLEX"):
        add(allow, "ioctl", (1, equal, getattr(termios, name)))
    return rules.as_bpf()
