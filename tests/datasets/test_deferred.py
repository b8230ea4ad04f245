"""Batch rendering gives the samples of the per-image path."""

import numpy as np
import pytest
import torch
from mmcv.transforms import Compose

from mmdefect.datasets import (
    ContrastJitter,
    GaussianNoise,
    HSVJitter,
    MosaicAffine,
    RandomTranspose,
    stack_for_training,
)
from tests.devices import DEVICES


class RandomImages:
    """Smooth images of several sizes, of which `colour_count` are in colour."""

    def __init__(self, img_scale, colour_count):
        generator, self.img_scale, self.images = np.random.default_rng(0), img_scale, []
        for index in range(6):
            coarse = generator.uniform(0, 255, (1, 3 if index < colour_count else 1, 6, 6))
            size = generator.integers(20, 97, 2).tolist()
            image = torch.nn.functional.interpolate(torch.tensor(coarse), size, mode='bilinear')
            self.images.append(image[0].permute(1, 2, 0).squeeze(2).byte().contiguous().numpy())

    def __len__(self):
        return len(self.images)

    def load(self, index):
        return dict(
            img=self.images[index],
            ori_shape=self.images[index].shape[:2],
            img_scale=self.img_scale,
            gt_bboxes=np.array([[2, 3, 15, 19]], np.float32),
            gt_bboxes_labels=np.array([index]),
            dataset=self,
        )


def build_batches(dataset, transforms, device):
    """Return the per-image path's images and the batch path's, after comparing their boxes."""
    batches = []
    for defer_rendering in (False, True):
        np.random.seed(0)
        samples = (dict(dataset.load(i % 6), defer_rendering=defer_rendering) for i in range(24))
        batches.append(stack_for_training(list(map(Compose(transforms), samples))))
    torch.testing.assert_close(*(batch['data_samples'] for batch in batches), rtol=0, atol=0)
    return batches[0]['inputs'].float(), batches[1]['inputs'].render(device).float().cpu()


@pytest.mark.parametrize('device', DEVICES)
@pytest.mark.parametrize('img_scale', [(96, 96), (128, 96)])
@pytest.mark.parametrize('colour_count', [0, 3, 6])
@pytest.mark.parametrize(
    ('transforms', 'max_error'),
    [
        ([], 1),
        ([RandomTranspose(), HSVJitter(0, 0, 0.3), ContrastJitter()], 3),
        ([HSVJitter()], 14),  # one grey level can change the 8-bit hue by a step
    ],
)
def test_batch_rendering_matches_per_image_rendering(
    device, img_scale, colour_count, transforms, max_error
):
    transforms = [MosaicAffine(0.6, flip_probs=(0.5, 0.5)), *transforms]
    expected, actual = build_batches(RandomImages(img_scale, colour_count), transforms, device)
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= max_error
    assert (actual - expected).abs().mean() < max_error / 20


@pytest.mark.parametrize('device', DEVICES)
def test_batch_noise_has_the_sampled_deviations(device):
    dataset, mosaic = RandomImages((96, 96), 0), MosaicAffine(1.0)
    clean, _ = build_batches(dataset, [mosaic, GaussianNoise(0.5, max_std=0)], device)
    expected, actual = build_batches(dataset, [mosaic, GaussianNoise(0.5)], device)
    deviations = [(images - clean).std((1, 2, 3)) for images in (actual, expected)]
    assert deviations[1].max() > 5
    torch.testing.assert_close(*deviations, rtol=0.05, atol=0.15)
    assert actual[:, 0].equal(actual[:, 2])
