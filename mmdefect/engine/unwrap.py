"""Read what the hooks need from any model, dataset and loader, through their wrappers."""

from typing import Any

import torch
from mmengine.model import is_model_wrapper

from mmdefect.datasets import DefectDataset


def unwrap_model(model: Any) -> Any:
    return model.module if is_model_wrapper(model) else model


def get_compute_dtype(model: Any) -> torch.dtype:
    return getattr(unwrap_model(model), 'compute_dtype', torch.float32)


def find_defect_dataset(dataset: Any) -> DefectDataset | None:
    """Return the `DefectDataset` inside wrappers such as `RepeatDataset`, if there is one."""
    if dataset is None or isinstance(dataset, DefectDataset):
        return dataset
    return find_defect_dataset(vars(dataset).get('dataset', vars(dataset).get('_dataset')))


def get_batch_size(loader: Any) -> int:
    """`loader.batch_size` is None if the config has a `batch_sampler`."""
    return loader.batch_sampler.batch_size
