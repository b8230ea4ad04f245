"""MMEngine's runner, with safe loading, a quiet console and training on several CPUs."""

import logging
from pathlib import Path
from typing import Any

from mmengine.device import get_device
from mmengine.dist import is_distributed, master_only
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel
from mmengine.runner import Runner
from mmyolo.registry import RUNNERS
from torch import nn

from mmdefect.compat.distributed import init_cpu_group
from mmdefect.engine.checkpoint import read_checkpoint, require_fit
from mmdefect.engine.fine_tuning import read_weights, reuse_weights
from mmdefect.engine.unwrap import unwrap_model
from mmdefect.utils.errors import InputError

MIN_REUSED_FRACTION = 0.5


@RUNNERS.register_module()
class DefectRunner(Runner):
    """The loops and hooks are MMEngine's; only set-up and checkpoint loading differ."""

    def setup_env(self, env_cfg: dict) -> None:
        if self.distributed and get_device() == 'cpu' and not is_distributed():
            init_cpu_group(self.launcher)
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        if self.distributed and get_device() == 'cpu':
            return MMDistributedDataParallel(
                model,
                forward_sync_buffers=False,
                find_unused_parameters=self.cfg.get('find_unused_parameters', False),
            )
        return super().wrap_model(model_wrapper_cfg, model)

    def build_train_loop(self, loop: Any) -> Any:
        built = super().build_train_loop(loop)
        loader = built.dataloader
        if getattr(loader, 'drop_last', False) and not len(loader):
            raise InputError(
                f'train_dataloader.drop_last leaves no batch of {loader.batch_size} from '
                f'{len(loader.dataset)} images. Lower `batch_size`.'
            )
        return built

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """Keep the full log in its file, and only warnings beside the progress bar."""
        # MMEngine sets an encoding only through this handler, which by default never rotates.
        kwargs.setdefault('file_handler_cfg', dict(type='RotatingFileHandler', encoding='utf-8'))
        run_logger = super().build_logger(*args, **kwargs)
        for handler in run_logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.setLevel(max(handler.level, logging.WARNING))
        return run_logger

    @master_only
    def dump_config(self) -> None:
        # MMEngine's location, the work directory, may hold the user's own file of that name.
        self.cfg.dump(str(Path(self.log_dir) / 'config.py'))

    def resume(self, filename: str, **kwargs: Any) -> None:
        # MMEngine warns if there is no scheduler to resume, as with `YOLOScheduleHook`.
        super().resume(filename, resume_param_scheduler=bool(self.param_schedulers), **kwargs)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        """Load without running code: exactly, except when a new run starts from these weights."""
        is_exact = isinstance(self._train_loop, dict | None) or self._resume
        checkpoint = read_checkpoint(filename) if is_exact else read_weights(filename)
        model = unwrap_model(self.model)
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        if is_exact:
            require_fit(model, self.cfg.model, checkpoint, filename)
            model.load_state_dict(checkpoint['state_dict'])
        else:
            classes = self.train_dataloader.dataset.metainfo['classes']
            reuse_weights(model, checkpoint, filename, classes, MIN_REUSED_FRACTION)
        self._has_loaded = True
        return checkpoint
