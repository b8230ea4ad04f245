"""Workarounds for MMCV, MMEngine, MMDetection and MMYOLO, one defect per file.

Import this package before any of their models: `mmdet` needs `mmcv._ext` at import time.
Defects that a subclass can fix are fixed in that subclass instead.
"""

import warnings

from mmdefect.compat.environment import install_collect_env
from mmdefect.compat.mmcv_ops import install_ops
from mmdefect.compat.package_configs import install_package_configs
from mmdefect.compat.pkgutil_shim import install_find_loader

install_ops()
install_find_loader()
install_collect_env()
install_package_configs()
warnings.filterwarnings('ignore', message='torch.meshgrid')  # as mmdet calls it
