import numpy as np
import pytest

from mmdefect.datasets.transforms.regularization import DefectRandAugment, DefectRandomErasing


def create_sample(box):
    image = np.zeros((64, 64, 3), np.uint8)
    boxes = np.array(box, np.float32).reshape(-1, 4)
    for x1, y1, x2, y2 in boxes.astype(int):
        image[y1:y2, x1:x2] = 255
    labels = np.arange(len(boxes))
    sample = dict(img=image, img_shape=(64, 64), gt_bboxes=boxes, gt_bboxes_labels=labels)
    return sample | dict(gt_ignore_flags=np.zeros(len(boxes), bool))


@pytest.mark.parametrize('box', [[], [20, 24, 40, 36]])
def test_default_transforms_return_valid_samples(box):
    np.random.seed(0)
    augment, erase = DefectRandAugment(), DefectRandomErasing()
    samples = [erase(augment(create_sample(box))) for _ in range(100)]
    assert len({sample['img'].tobytes() for sample in samples}) > 20
    for sample in samples:
        assert (sample['img'].shape, sample['img'].dtype) == ((64, 64, 3), np.uint8)
        assert sample['gt_bboxes'].shape == (len(sample['gt_bboxes_labels']), 4)
        assert (sample['gt_bboxes'][:, 2:] > sample['gt_bboxes'][:, :2]).all()


def test_randaugment_moves_boxes_and_drops_those_outside():
    shift = dict(type='TranslateX', level=10, max_mag=0.5, reversal_prob=1.0, img_border_value=0)
    augment = DefectRandAugment(aug_space=[[shift]], aug_num=1)
    sample = augment(create_sample([[50, 40, 60, 50], [4, 8, 14, 20]]))
    assert sample['gt_bboxes'].tolist() == [[36, 8, 46, 20]]
    assert sample['gt_bboxes_labels'].tolist() == [1]
    assert sample['gt_ignore_flags'].tolist() == [False]
    assert np.array_equal(sample['img'], create_sample([36, 8, 46, 20])['img'])


def test_erasing_drops_covered_boxes_and_preserves_the_source_image():
    sample = create_sample([28, 28, 36, 36])
    source = sample['img']
    erased = DefectRandomErasing(prob=1, ratio=0.9)(sample)
    assert (erased['img'] == 128).mean() == (57 / 64) ** 2
    assert not len(erased['gt_bboxes'])
    assert source.sum() == 255 * 64 * 3
