"""Supply `pkgutil.find_loader` to MMEngine, which calls it although Python 3.14 removed it."""

import importlib.util
from importlib.abc import Loader
from types import SimpleNamespace

from mmengine.utils.dl_utils import misc


def find_loader(module_name: str) -> Loader | None:
    """Return the loader, not the spec: the `mmcv._ext` stub has none, and must count as absent."""
    spec = importlib.util.find_spec(module_name)
    return spec.loader if spec else None


def install_find_loader() -> None:
    misc.pkgutil = SimpleNamespace(find_loader=find_loader)
