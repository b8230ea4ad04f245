"""Register every component for MMYOLO and MMDetection; name this module in `custom_imports`."""

from mmdefect.utils.memory import gc_disabled

with gc_disabled():
    import mmdefect.datasets
    import mmdefect.engine
    import mmdefect.models  # noqa: F401
    from mmdefect.compat.scopes import copy_components_to_mmdet
    from mmdefect.engine.stock_apis import install_stock_api_support

copy_components_to_mmdet()
install_stock_api_support()
