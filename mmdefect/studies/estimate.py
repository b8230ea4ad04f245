"""Estimate training time in a subprocess, whose exit releases all its GPU and host memory."""

import math
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from mmengine import Config
from mmengine.utils import import_modules_from_strings

from mmdefect.compat.device import select_device
from mmdefect.engine.config_loading import config_errors, read_settings
from mmdefect.engine.step_cost import measure_step_seconds
from mmdefect.utils.errors import InputError, RunError
from mmdefect.utils.parallel import show_progress

CPU_BATCH_PIXELS = 4 * 640**2  # fewer would overstate each step's fixed cost
OVERHEAD = 1.15  # data loading, validation and checkpoints, relative to the steps


def estimate_rows(
    cfgs: dict[str, Config], image_count: int, device: str, env: dict[str, str]
) -> dict[str, float | str]:
    """Return the seconds per run of each row, or the error that prevents its training."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, 'estimate.pickle')
        path.write_bytes(pickle.dumps((cfgs, image_count, device)))
        if status := subprocess.run([sys.executable, '-m', __name__, path], env=env).returncode:
            raise RunError(f'The time estimate exited with status {status}. Nothing was trained.')
        return pickle.loads(path.read_bytes())


def _estimate_seconds(cfg: Config, image_count: int, device: str) -> float:
    settings, device_type = read_settings(cfg, 'train_dataloader'), select_device(device)
    with config_errors(cfg):
        import_modules_from_strings(**cfg.get('custom_imports', dict(imports=[])))
    batch_size = settings['batch_size']
    if device_type != 'cuda':
        batch_size = min(batch_size, max(CPU_BATCH_PIXELS // math.prod(settings['img_scale']), 2))
    step_seconds = measure_step_seconds(cfg, batch_size, device_type)
    return OVERHEAD * step_seconds / batch_size * image_count * settings['max_epochs']


def main(path: Path) -> None:
    """Replace the arguments in `path` with the estimates."""
    cfgs, image_count, device = pickle.loads(path.read_bytes())
    estimates: dict[str, float | str] = {}
    for row, cfg in show_progress(cfgs.items(), 'Timing'):
        try:
            estimates[row] = _estimate_seconds(cfg, image_count, device)
        except (InputError, RuntimeError) as error:
            estimates[row] = str(error)
    path.write_bytes(pickle.dumps(estimates))


if __name__ == '__main__':
    main(Path(sys.argv[1]))
