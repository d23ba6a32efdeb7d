"""Makes the `overt` logger visible until the program sets up logging in its own way."""

import logging
import sys

from overt.printable import printable


class _UnlessHandled(logging.Handler):
    """Writes to stderr only while no other handler would, so that nothing appears twice."""

    def emit(self, record: logging.LogRecord) -> None:
        # This handler comes first, so the program's own handlers get the escaped text too.
        if (text := printable(record.getMessage())) != record.getMessage():
            record.msg, record.args = text, None
        logger = logging.getLogger("overt")
        if logger.handlers == [self] and not (logger.propagate and logging.getLogger().handlers):
            label = "warning: " if record.levelno >= logging.WARNING else ""
            sys.stderr.write(f"{label}{text}\n")


def show_by_default() -> None:
    logger = logging.getLogger("overt")
    logger.addHandler(_UnlessHandled())
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
