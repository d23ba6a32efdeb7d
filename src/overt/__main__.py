"""Lets `python -m overt` stand for `overt`."""

import sys

from overt.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
