"""Make mmdefect's components resolve in the `mmdet` scope, which cannot see MMYOLO's."""

from mmdet import registry as mmdet_registries
from mmengine.registry import Registry
from mmyolo import registry as mmyolo_registries


def copy_components_to_mmdet() -> None:
    for registry_name, source in vars(mmyolo_registries).items():
        if isinstance(source, Registry) and source.scope == 'mmyolo':
            target = getattr(mmdet_registries, registry_name)
            for name, component in source.module_dict.items():
                if component.__module__.startswith('mmdefect.') and name not in target.module_dict:
                    target.register_module(name, module=component)
