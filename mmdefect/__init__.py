"""Steel surface defect detection on MMDetection and MMYOLO."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = '0.4.0'

# Public name -> its definition, imported on first use so that the CLI starts quickly. No name may
# equal a submodule's, such as `export` or `data`, because importing that would rebind it.
_EXPORTS = dict(
    Detections='structures.detections:Detections',
    Detector='inference.detector:Detector',
    InputError='utils.errors:InputError',
    StripInspector='inspection.strip:StripInspector',
    calibrate='workflows.calibrate:calibrate',
    compare='workflows.compare:compare_models',
    explain='workflows.explain:explain',
    export_bundle='export.exporter:export',
    import_dataset='data.importer:import_dataset',
    info='workflows.info:read_model_info',
    inspect='workflows.inspect:inspect',
    learn='workflows.learn:learn',
    load_model='engine.model_loading:load_model',
    predict='workflows.predict:predict',
    review='workflows.review:review_labels',
    run_line='line.runner:run_line',
    study='studies.study:study',
    score='workflows.score:score_predictions',
    select='workflows.select:select_images',
    serve='service.server:serve',
    test='workflows.test:test',
    train='workflows.train:train',
)
# `from mmdefect import *` must work without PyTorch.
_TORCH_EXPORTS = 'explain', 'export_bundle', 'load_model', 'study', 'train'
__all__ = [name for name in _EXPORTS if name not in _TORCH_EXPORTS]

if TYPE_CHECKING:
    from mmdefect.inference.detector import Detector as Detector
    from mmdefect.inspection.strip import StripInspector as StripInspector
    from mmdefect.structures.detections import Detections as Detections
    from mmdefect.utils.errors import InputError as InputError


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    module, attribute = _EXPORTS[name].split(':')
    return getattr(importlib.import_module(f'{__name__}.{module}'), attribute)


def __dir__() -> list[str]:
    return [*globals(), *_EXPORTS]
