import pytest
import torch

from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.models.losses.distillation import DistillationLoss
from mmdefect.models.rebuild import rebuild
from tests.devices import DEVICES
from tests.helpers import build_model, load_config


def build_loss(device='cpu'):
    teacher = rebuild(read_checkpoint('steel_neu'), 'steel_neu').to(device)
    teacher.precision = 'float32'
    return DistillationLoss([teacher], class_weight=1, box_weight=1), teacher


def test_gradient_is_zero_only_at_the_teacher_outputs():
    (loss, teacher), images = build_loss(), torch.rand(2, 3, 64, 64)
    for offset in (0, 1):
        outputs = [
            [(x + offset * torch.rand_like(x)).requires_grad_() for x in maps]
            for maps in teacher.run_network(images)
        ]
        sum(loss(images, outputs, use_graphs=False).values()).backward()
        for maps in outputs:
            assert (max(x.grad.abs().max() for x in maps) > 1e-5) == bool(offset)


@pytest.mark.parametrize('device', DEVICES)
def test_student_leaves_the_teacher_out_and_unchanged(device):
    student = build_model(load_config('steel_neu')).to(device).train()
    names, (student.distillation_loss, teacher) = list(student.state_dict()), build_loss(device)
    weights = {name: x.clone() for name, x in teacher.state_dict().items()}
    images = torch.rand(2, 3, 64, 64, device=device)
    targets = dict(bboxes_labels=torch.tensor([[0, 1, 8, 8, 40, 40.0]], device=device))
    values = []
    for _ in range(5):  # on CUDA, the last ones replay graphs
        losses = student.loss(images, targets)
        sum(losses.values()).backward()
        values.append(losses['loss_distil_cls'].item())
    assert values[0] > 0
    assert values[-1] == pytest.approx(values[0], rel=0.02)
    assert list(student.state_dict()) == names
    torch.testing.assert_close(teacher.state_dict(), weights, rtol=0, atol=0)
