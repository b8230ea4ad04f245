"""The same as `mmdefect train`."""

import sys

from mmdefect.cli import main

if __name__ == '__main__':
    sys.exit(main(['train', *sys.argv[1:]]))
