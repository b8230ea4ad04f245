import pytest
import torch

from mmdefect.engine.optimizers.muon import MuonAdamW, orthogonalize


@pytest.mark.parametrize('shape', [(24, 96), (96, 24)])
def test_orthogonalize_keeps_singular_vectors_and_equalizes_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.linspace(1, 20, 24) @ right
    sizes = left.T @ orthogonalize(matrix[None])[0].float() @ right.T
    assert sizes.diag().min() > 0.6 and sizes.diag().max() < 1.25
    assert (sizes - sizes.diag().diag()).abs().max() < 0.1


@pytest.mark.parametrize('layout', [torch.contiguous_format, torch.channels_last])
def test_a_kernel_steps_along_its_polar_factor(layout):
    torch.manual_seed(0)
    kernel = torch.ones(32, 8, 3, 3).to(memory_format=layout).requires_grad_()
    gradient = torch.randn_like(kernel) * torch.linspace(0.1, 1, 32).view(-1, 1, 1, 1)
    kernel.grad = gradient.clone()
    MuonAdamW([kernel], lr=0.1, weight_decay=0.5).step()
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    step = (0.95 - kernel.detach()).flatten(1)
    assert torch.cosine_similarity(step.flatten(), (left @ right).flatten(), 0) > 0.97
    assert step.square().mean().sqrt() == pytest.approx(0.1 * 0.2, rel=0.15)


def test_biases_and_class_layers_follow_adamw():
    results = []
    for kind in (MuonAdamW, torch.optim.AdamW):
        torch.manual_seed(0)
        weights = [torch.randn(shape, requires_grad=True) for shape in ((64,), (6, 64, 1, 1))]
        optimizer = kind(weights, lr=0.01)
        for _ in range(3):
            for weight in weights:
                weight.grad = torch.randn_like(weight)
            optimizer.step()
        results.append(weights)
    torch.testing.assert_close(*results)


def test_a_gradient_scaler_skips_a_step_that_overflowed():
    kernel = torch.ones(16, 16, requires_grad=True)
    optimizer, scaler = MuonAdamW([kernel], fused=True), torch.amp.GradScaler('cpu')
    scaler.scale(kernel.sum() * torch.inf).backward()
    scaler.step(optimizer)
    assert (kernel == 1).all()
