"""Installed by mmdefect as `mmcv/_ext.py`, so that MMDetection can be imported before mmdefect.

Python prefers a compiled `_ext` in the same directory to this file.
"""

import sys

from mmdefect.compat.mmcv_ops import TorchvisionOps

sys.modules[__name__] = TorchvisionOps()
