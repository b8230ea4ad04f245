"""Start a process group on CPUs, where MMEngine's launchers would first select a GPU."""

import os
import subprocess

import torch

from mmdefect.utils.errors import InputError

# What each launcher calls the rank, the rank on this machine, and the number of processes.
VARIABLES = {
    'pytorch': ('RANK', 'LOCAL_RANK', 'WORLD_SIZE'),
    'slurm': ('SLURM_PROCID', 'SLURM_LOCALID', 'SLURM_NTASKS'),
    'mpi': ('OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_LOCAL_RANK', 'OMPI_COMM_WORLD_SIZE'),
}


def get_launched_rank(launcher: str) -> int:
    """Return this process's rank, before any process group exists."""
    if launcher == 'none':
        return 0
    if missing := [name for name in VARIABLES[launcher] if name not in os.environ]:
        raise InputError(
            f'`launcher={launcher}` needs {missing[0]} in the environment. '
            'Start the command with torchrun, srun or mpirun to match.'
        )
    return int(os.environ[VARIABLES[launcher][0]])


def init_cpu_group(launcher: str) -> None:
    for name, launcher_name in zip(VARIABLES['pytorch'], VARIABLES[launcher], strict=True):
        os.environ[name] = os.environ[launcher_name]
    if launcher == 'slurm' and 'MASTER_ADDR' not in os.environ:
        command = ['scontrol', 'show', 'hostnames', os.environ['SLURM_NODELIST']]
        os.environ['MASTER_ADDR'] = subprocess.check_output(command, text=True).split()[0]
    os.environ.setdefault('MASTER_PORT', '29500')
    torch.distributed.init_process_group('gloo')
