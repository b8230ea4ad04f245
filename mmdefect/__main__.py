"""`python -m mmdefect`, the same as the `mmdefect` command."""

import sys

from mmdefect.cli import main

if __name__ == '__main__':
    sys.exit(main())
