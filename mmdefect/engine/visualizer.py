"""The visualizer that the packaged configs name."""

from typing import Any, Self

from mmdet.visualization import DetLocalVisualizer
from mmyolo.registry import VISUALIZERS


@VISUALIZERS.register_module()
class Visualizer(DetLocalVisualizer):
    """Takes precedence over MMEngine's base class, which draws no boxes and requires a name."""

    @classmethod
    def get_instance(cls, name: str = 'visualizer', **kwargs: Any) -> Self:
        return super().get_instance(name, **kwargs)
