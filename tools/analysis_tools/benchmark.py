"""Measure the throughput of a config's dataset, data loader or PyTorch model."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mmdefect.cli import run_command
from mmdefect.cli.analysis import create_config_parser, load_scoped_config
from mmdefect.cli.options import add_device_option, make_int_parser
from mmdefect.config import retarget, uses_defect_dataset


def build_test_step(cfg: Any, checkpoint: str | None, fuse: bool, device: str) -> Callable:
    """Return a function that runs a batch in float32, with pre-processing and NMS."""
    import torch
    from mmengine.registry import MODELS

    from mmdefect.compat.device import resolve_device
    from mmdefect.engine.checkpoint import read_checkpoint, require_fit
    from mmdefect.models.deployed import fuse_layers

    stored = read_checkpoint(checkpoint) if checkpoint else None
    if stored and uses_defect_dataset(cfg):
        retarget(cfg, classes=stored['meta']['dataset_meta']['classes'])
    model = MODELS.build(cfg.model).eval()
    if stored:
        require_fit(model, cfg.model, stored, checkpoint)
        model.load_state_dict(stored['state_dict'])
    if fuse:
        fuse_layers(model)
    model.to(resolve_device(device))
    # Copying the results to the host waits for the GPU.
    return torch.no_grad()(lambda batch: [sample.cpu() for sample in model.test_step(batch)])


def time_iterations(loader: Any, task: str, test_step: Callable | None) -> Iterator[float]:
    """Yield the seconds of each iteration, over as many epochs as are consumed."""
    while True:
        items = iter(loader.sampler if task == 'dataset' else loader)
        start_time = time.perf_counter()
        for item in items:
            if test_step:
                start_time = time.perf_counter()
                test_step(item)
            elif task == 'dataset':
                loader.dataset[item]
            yield time.perf_counter() - start_time
            start_time = time.perf_counter()


def run_benchmark(
    checkpoint: str | None,
    task: str,
    repeat_num: int,
    max_iter: int,
    log_interval: int,
    num_warmup: int,
    fuse_conv_bn: bool,
    dataset_type: str,
    work_dir: Path | None,
    device: str,
    **options: Any,
) -> None:
    cfg = load_scoped_config(**options)
    from mmengine.runner import Runner

    test_step = None
    if task == 'inference':
        test_step, dataset_type = build_test_step(cfg, checkpoint, fuse_conv_bn, device), 'test'
        cfg.test_dataloader.batch_size = 1
    loader = Runner.build_dataloader(cfg[f'{dataset_type}_dataloader'], seed=0)
    unit, lines = 'batch' if task == 'dataloader' else 'img', []
    for _ in range(repeat_num):
        times, total = time_iterations(loader, task, test_step), 0.0
        for count, seconds in enumerate(itertools.islice(times, num_warmup, None), 1):
            total += seconds
            line = f'{task} [{count}/{max_iter}]: {count / total:.1f} {unit}/s'
            if count % log_interval == 0 or count == max_iter:
                print(line)
                lines.append(f'{line}\n')
            if count == max_iter:
                break
    if work_dir:
        work_dir.mkdir(parents=True, exist_ok=True)
        with (work_dir / 'benchmark.log').open('a', encoding='utf-8') as file:
            file.writelines(lines)


if __name__ == '__main__':
    parser = create_config_parser(__doc__)
    add = parser.add_argument
    add('--checkpoint', help='for inference; without one, random weights distort the NMS time')
    add('--task', choices=['inference', 'dataloader', 'dataset'], default='dataloader')
    add(
        '--repeat-num',
        type=make_int_parser(1),
        default=1,
        metavar='N',
        help='measurements (default: 1)',
    )
    add('--max-iter', type=make_int_parser(1), default=2000, metavar='N', help='(default: 2000)')
    add('--log-interval', type=make_int_parser(1), default=50, metavar='N', help='(default: 50)')
    add('--num-warmup', type=make_int_parser(0), default=5, metavar='N', help='(default: 5)')
    add('--fuse-conv-bn', action='store_true', help='fold the batch norms first')
    add('--dataset-type', choices=['train', 'val', 'test'], default='test')
    add('--work-dir', type=Path, metavar='DIR', help='also append to benchmark.log there')
    add_device_option(parser)
    parser.set_defaults(run=run_benchmark)
    sys.exit(run_command(parser))
