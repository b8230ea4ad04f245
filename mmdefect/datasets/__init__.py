"""The dataset, its sampler and its transforms, registered for MMYOLO."""

import mmdefect.compat  # noqa: F401
from mmdefect.datasets.balancing import BalancedSampler
from mmdefect.datasets.dataset import DefectDataset
from mmdefect.datasets.samplers import SeededSampler, stack_for_training
from mmdefect.datasets.transforms.camera import (
    RandomBackground,
    RandomBlur,
    RandomCompression,
    RandomResample,
    RandomStripes,
    UnevenLight,
)
from mmdefect.datasets.transforms.geometry import LetterboxResize, MosaicAffine, RandomTranspose
from mmdefect.datasets.transforms.intensity import ContrastJitter, GaussianNoise, HSVJitter
from mmdefect.datasets.transforms.regularization import DefectRandAugment, DefectRandomErasing

__all__ = [
    'BalancedSampler',
    'ContrastJitter',
    'DefectDataset',
    'DefectRandAugment',
    'DefectRandomErasing',
    'GaussianNoise',
    'HSVJitter',
    'LetterboxResize',
    'MosaicAffine',
    'RandomBackground',
    'RandomBlur',
    'RandomCompression',
    'RandomResample',
    'RandomStripes',
    'RandomTranspose',
    'SeededSampler',
    'UnevenLight',
    'stack_for_training',
]
