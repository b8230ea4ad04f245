"""Stop a run on components that contradict each other, or on non-finite values."""

import math
from typing import Any, NoReturn

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmyolo.registry import HOOKS

from mmdefect.datasets import LetterboxResize, MosaicAffine, SeededSampler
from mmdefect.engine.hooks.schedule import YOLOScheduleHook
from mmdefect.engine.optimizers.wrapper import get_batches_per_step
from mmdefect.engine.unwrap import find_defect_dataset, get_compute_dtype, unwrap_model
from mmdefect.models.detectors.base import removes_padding
from mmdefect.utils.errors import InputError, RunError


def find_transforms(loader: Any, kind: type) -> list:
    dataset = find_defect_dataset(loader.dataset)
    return [x for x in dataset.pipeline.transforms if isinstance(x, kind)] if dataset else []


@HOOKS.register_module()
class GuardHook(Hook):
    """Check the components before the first step, each loss, and the weights after each epoch."""

    priority = 'VERY_HIGH'

    def before_train(self, runner: Runner) -> None:
        loader = runner.train_dataloader
        self.check_classes(runner, loader.dataset.metainfo['classes'])
        is_seeded = isinstance(loader.batch_sampler.sampler, SeededSampler)
        for mosaic in find_transforms(loader, MosaicAffine):
            if (mosaic.plain_epochs or mosaic.still_share) and not is_seeded:
                raise InputError(
                    'MosaicAffine gets the epoch only from SeededSampler. With another sampler, '
                    'set its plain_epochs and still_share to 0.'
                )
        has_schedule = any(isinstance(hook, YOLOScheduleHook) for hook in runner.hooks)
        if get_batches_per_step(runner) > 1 and not has_schedule:
            raise InputError(
                'optim_wrapper.nominal_batch_size needs YOLOScheduleHook, which also runs a '
                'param_scheduler. Keep that hook, or set nominal_batch_size=None.'
            )

    def before_val(self, runner: Runner) -> None:
        self.check_padding(runner, runner.val_dataloader)

    def before_test(self, runner: Runner) -> None:
        self.check_classes(runner, runner.test_dataloader.dataset.metainfo['classes'])
        self.check_padding(runner, runner.test_dataloader)

    def check_padding(self, runner: Runner, loader: Any) -> None:
        kind = type(unwrap_model(runner.model))
        is_centred = any(step.centre for step in find_transforms(loader, LetterboxResize))
        if is_centred and not removes_padding(kind):
            raise InputError(f'{kind.__name__} needs LetterboxResize with centre=False.')

    def check_classes(self, runner: Runner, classes: tuple[str, ...]) -> None:
        head = getattr(unwrap_model(runner.model), 'bbox_head', None)
        if head is not None and head.num_classes != len(classes):
            raise InputError(
                f'The model has {head.num_classes} classes and the dataset {len(classes)}. '
                f'Set both with retarget(_base_, classes={classes}).'
            )

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if not math.isfinite(loss := outputs['loss'].item()):
            self.stop_run(runner, f'The loss became {loss} at iteration {runner.iter + 1}')

    def after_train_epoch(self, runner: Runner) -> None:
        # The last step's gradient can be non-finite although its loss was not.
        weights = [x for x in runner.model.state_dict().values() if x.is_floating_point()]
        if not torch.stack(torch._foreach_norm(weights, 1)).isfinite().all():
            self.stop_run(runner, f'The weights became non-finite in epoch {runner.epoch + 1}')

    def stop_run(self, runner: Runner, cause: str) -> NoReturn:
        is_float16 = get_compute_dtype(runner.model) == torch.float16
        remedy = 'model.precision=float32 in `cfg_options`, or ' * is_float16
        raise RunError(f'{cause}. Try {remedy}a lower learning rate.')
