import numpy as np
import pytest

from mmdefect.datasets.dataset import DefectDataset
from tests.blobs import write_dataset


def test_dataset_measures_its_images(tmp_path):
    image = np.random.default_rng(0).normal(90, 4, (256, 256)).round().astype(np.uint8)
    write_dataset(tmp_path, ['pit'], image, [10, 10, 20, 20])
    statistics = DefectDataset(str(tmp_path), 'train', (64, 64)).image_statistics
    assert statistics.brightness == pytest.approx((90, 90), abs=0.5)
    assert statistics.noise == pytest.approx((4, 4), abs=0.2)
    assert statistics.contrast == pytest.approx((1, 1), abs=0.1)
