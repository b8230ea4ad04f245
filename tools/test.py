"""The same as `mmdefect test`."""

import sys

from mmdefect.cli import main

if __name__ == '__main__':
    sys.exit(main(['test', *sys.argv[1:]]))
