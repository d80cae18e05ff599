"""`python -m jaxdet_input` is the `jaxdet-input` command."""

import sys

from jaxdet_input._src.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
