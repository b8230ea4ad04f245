"""Check which commands this environment can run, and diagnose the others."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata, resources

from mmdefect.utils.messages import format_command

# Commands -> the requirements file that they need, and a program that exercises them.
CHECKS = {
    'data, score': ('inference', 'import mmdefect.data.importer, mmdefect.workflows.score'),
    'predict, test, calibrate, inspect': (
        'inference',
        'import mmdefect.workflows.inspect, mmdefect.workflows.calibrate, numpy\n'
        'from mmdefect.inference.backends import list_installed_backends\n'
        "has_openvino = 'openvino' in list_installed_backends()\n"
        "for backend in ['openvino'] * has_openvino + ['onnxruntime']:\n"
        "    mmdefect.Detector(backend=backend)(numpy.zeros((8, 8), 'uint8'))\n"
        'if has_openvino:\n'
        '    from mmdefect.inference.backends.openvino import PRECISION_NAMES, get_fastest_dtype\n'
        "    print(f'by default in {PRECISION_NAMES[get_fastest_dtype()]}')\n"
        'else:\n'
        "    print('with ONNX Runtime, as OpenVINO is not installed')",
    ),
    'serve, line': (
        'inference',
        'import mmdefect.service.server, mmdefect.line.runner, python_multipart',
    ),
    'train, study': (
        'training',
        'import torch, mmdefect.studies.study\n'
        "print(f'PyTorch {torch.__version__} with {torch.cuda.device_count()} GPUs')",
    ),
    'export': ('training', 'import mmdefect.export.exporter, mmdefect.export.quantize'),
}
# Part of an error message -> its fix.
FIXES = {
    'libGL': "Install the system's libgl1 and libglib2.0-0 packages, which OpenCV needs.",
    'libgthread': "Install the system's libglib2.0-0 package, which OpenCV needs.",
    'torchvision::nms': 'torch and torchvision do not match. Install them in one pip command.',
    'MMCV==': 'Another MMCV is installed. Uninstall mmcv and mmcv-full, and reinstall mmcv-lite.',
    'DLL load failed': "Install Microsoft's Visual C++ redistributable.",
}
# Distributions that install the same files, and so overwrite each other.
CONFLICTS = (
    {'mmcv', 'mmcv-lite', 'mmcv-full'},
    {'opencv-python', 'opencv-python-headless', 'opencv-contrib-python'},
    {'onnxruntime', 'onnxruntime-gpu'},
)


@dataclass(frozen=True)
class CheckResult:
    commands: str
    status: str  # ok, absent or BROKEN
    detail: str = ''
    fix: str = ''


def _get_installed_names() -> set[str]:
    return {str(x.name).lower().replace('_', '-') for x in metadata.distributions()}


def find_conflicts() -> list[list[str]]:
    """Return each group of installed distributions that overwrite each other."""
    installed = _get_installed_names()
    return [sorted(names & installed) for names in CONFLICTS if len(names & installed) > 1]


def _run_check(commands: str) -> CheckResult:
    requirements, program = CHECKS[commands]
    path = resources.files('mmdefect.requirements') / f'{requirements}.txt'
    install = f'Run: {format_command(sys.executable, "-m", "pip", "install", "-r", path)}'
    if requirements == 'training' and not _get_installed_names() & {'torch', 'mmdet'}:
        return CheckResult(commands, 'absent', 'these need PyTorch.', install)
    # In a subprocess, since a broken library may crash on import.
    prologue = f'import gc, sys\ngc.disable()\nsys.path[:] = {sys.path!r}\n'
    argv = [sys.executable, '-c', f'{prologue}{program}\ngc.freeze()']
    result = subprocess.run(argv, capture_output=True, text=True, errors='replace')
    if result.returncode == 0:
        return CheckResult(commands, 'ok', ''.join(result.stdout.splitlines()[-1:]))
    cause = (result.stderr.splitlines() or [f'crashed with status {result.returncode}'])[-1]
    fix = next((text for pattern, text in FIXES.items() if pattern in result.stderr), install)
    return CheckResult(commands, 'BROKEN', cause, fix)


def check_installation() -> list[CheckResult]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_run_check, CHECKS))
