"""Move the data pipeline's work to the GPU, and compile the network when that pays."""

import gc
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Literal

import torch
from mmdet.datasets.transforms import PackDetInputs
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmyolo.registry import HOOKS
from torch.utils.data import DataLoader

from mmdefect.compat.device import disable_tf32
from mmdefect.datasets import DefectDataset, LetterboxResize, MosaicAffine, stack_for_training
from mmdefect.datasets.transforms.camera import OccasionalTransform
from mmdefect.datasets.transforms.deferred import DeferrableTransform
from mmdefect.engine.unwrap import unwrap_model
from mmdefect.models import ChannelsLastPreprocessor, DefectDetector
from mmdefect.models.cuda.compilation import compile_network
from mmdefect.models.targets import stack_targets

MIN_SECONDS_TO_COMPILE = 360  # of training steps still to run
MAX_CACHE_FRACTION = 0.1  # of the free GPU memory


def can_defer_rendering(loader: DataLoader) -> bool:
    """Whether no transform needs pixels in the loader. A user's subclass might."""
    collate = getattr(loader.collate_fn, 'func', loader.collate_fn)
    if type(loader.dataset) is not DefectDataset or collate is not stack_for_training:
        return False
    first, *others = map(type, loader.dataset.pipeline.transforms)
    bases = {DeferrableTransform, OccasionalTransform}
    return first is MosaicAffine and all(bases.intersection(kind.__bases__) for kind in others)


class DeviceCachedLoader:
    """Iterate over a deterministic loader once, and then over its batches on the device."""

    def __init__(self, loader: DataLoader, device: torch.device) -> None:
        self.loader, self.device = loader, device
        self.batches: list[dict] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict]:
        self.batches = self.batches or [
            {key: [item.to(self.device) for item in items] for key, items in batch.items()}
            for batch in self.loader
        ]
        return map(dict, self.batches)


@HOOKS.register_module()
class CudaHook(Hook):
    """Render training samples and keep validation images on the GPU. `train` adds it on CUDA.

    Args:
        compile: Compile the network and check its gradients. `auto` does so if over six minutes
            of steps remain. It waits for the first epoch at which the check can decide.
        render_on_device: False leaves augmentation to the loader's workers.
    """

    priority = 'BELOW_NORMAL'

    def __init__(
        self, compile: bool | Literal['auto'] = 'auto', render_on_device: bool = True
    ) -> None:
        self.compile, self.render_on_device = compile, render_on_device
        self.epoch_start_time, self.epoch_seconds = 0.0, [math.inf]
        self.settings = ExitStack()

    def before_train(self, runner: Runner) -> None:
        model, loader = unwrap_model(runner.model), runner.train_dataloader
        gc.freeze()  # a full collection of PyTorch's objects would take as long as 15 steps
        self.settings.callback(gc.unfreeze)
        if getattr(model, 'compute_dtype', None) == torch.float32:
            self.settings.enter_context(disable_tf32())
        if self.render_on_device and type(model.data_preprocessor) is ChannelsLastPreprocessor:
            loader.dataset.defer_rendering = can_defer_rendering(loader)

    def after_run(self, runner: Runner) -> None:
        self.settings.close()

    def before_val(self, runner: Runner) -> None:
        loader, device = runner.val_loop.dataloader, torch.device('cuda')
        if not isinstance(loader, DataLoader) or type(loader.dataset) is not DefectDataset:
            return
        transforms = tuple(map(type, loader.dataset.pipeline.transforms))
        size_bytes = 3 * math.prod(loader.dataset.img_scale) * len(loader.dataset)
        fits = size_bytes < MAX_CACHE_FRACTION * torch.cuda.mem_get_info()[0]
        is_stock_collate = getattr(loader.collate_fn, 'func', None) is pseudo_collate
        if fits and is_stock_collate and transforms == (LetterboxResize, PackDetInputs):
            runner.val_loop.dataloader = DeviceCachedLoader(loader, device)

    def before_train_epoch(self, runner: Runner) -> None:
        self.epoch_start_time = time.monotonic()

    def after_train_epoch(self, runner: Runner) -> None:
        self.epoch_seconds.append(time.monotonic() - self.epoch_start_time)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx or not self.compile:
            return
        model = unwrap_model(runner.model)
        if not (isinstance(model, DefectDetector) and model.network_graphs.graphs):
            return
        remaining_seconds = min(self.epoch_seconds) * (runner.max_epochs - runner.epoch)
        is_long = len(self.epoch_seconds) > 2 and remaining_seconds > MIN_SECONDS_TO_COMPILE
        if self.compile is True or is_long:
            batch = model.data_preprocessor(data_batch, True)
            if compile_network(model, batch['inputs'], stack_targets(batch['data_samples'])):
                self.compile = False
