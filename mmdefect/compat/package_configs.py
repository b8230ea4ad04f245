"""Resolve `PACKAGE::PATH` configs without `pkg_resources`, and add `mmdefect::` to them."""

import importlib.util
from importlib import resources
from pathlib import Path

from mmengine.config import Config, config
from mmengine.hub import hub
from mmengine.utils import package_utils

get_stock_path = Config._get_cfg_path


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def get_installed_path(package: str) -> str:
    return str(resources.files(package))


def resolve_config_path(name: str, child_path: str = '') -> tuple[str, str | None]:
    """Return the file of a `_base_` entry, and the scope that MMEngine sets on its components."""
    package, _, relative_path = name.partition('::')
    if package == 'mmdefect':  # it has no registry scope of its own
        return str(Path(get_installed_path('mmdefect.configs'), relative_path)), None
    if package in ('mmdet', 'mmyolo'):  # MMEngine would first parse every metafile of the package
        return str(Path(get_installed_path(package), '.mim/configs', relative_path)), package
    return get_stock_path(name, child_path)


def install_package_configs() -> None:
    config.is_installed = package_utils.is_installed = is_installed
    config.get_installed_path = hub.get_installed_path = get_installed_path
    Config._get_cfg_path = staticmethod(resolve_config_path)
