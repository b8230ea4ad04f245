"""Compute a layer's heat maps: Grad-CAM, Layer-CAM, Eigen-CAM, or the mean absolute activation."""

from typing import Any

import torch
from torch import Tensor, nn

from mmdefect.models.detectors.base import DecodingDetector
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import suggest_name

GRADIENT_METHODS = ('gradcam', 'layercam')
METHODS = (*GRADIENT_METHODS, 'eigencam', 'featmap')


def find_layer(model: nn.Module, name: str) -> nn.Module:
    layers = {key: module for key, module in model.named_modules() if key}
    if name not in layers:
        blocks = [x for x in layers if x.count('.') == 1 and x.startswith(('backbone', 'neck'))]
        hint = suggest_name(name, layers, '')
        raise InputError(
            f'`layer` {name} does not exist. The model has backbone, neck, {", ".join(blocks)} '
            f'and their submodules. {hint}'.strip()
        )
    return layers[name]


def project_on_principal_component(features: Tensor) -> Tensor:
    """(C, H, W) -> (H, W). The component's arbitrary sign is chosen to follow the feature norm."""
    cells = features.flatten(1).T  # (HW, C)
    centred, norms = cells - cells.mean(0), cells.norm(dim=1)
    projection = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[0]
    return (projection * (projection @ norms).sign()).relu().view(features.shape[1:])


@torch.enable_grad()
def compute_heat_maps(
    model: DecodingDetector, image: Tensor, layer: str, method: str, thresholds: Tensor
) -> list[Tensor]:
    """Return a non-negative (h, w) map for each output of `layer`, for one (1, 3, H, W) input.

    The gradient is that of the sum of the scores that reach their class's value in `thresholds`.
    """
    features: list[Tensor] = []

    def record_output(module: nn.Module, inputs: Any, output: Any) -> Any:
        maps = list(output) if isinstance(output, list | tuple) else [output]
        if not all(isinstance(x, Tensor) and x.ndim == 4 and len(x) == 1 for x in maps):
            return output
        features[:] = maps  # of the last call, if the layer is shared
        copies = tuple(x.clone() for x in maps)  # the next operation may be in place
        return copies[0] if isinstance(output, Tensor) else copies

    with find_layer(model, layer).register_forward_hook(record_output):
        _, scores = model.decode(image.detach().requires_grad_(method in GRADIENT_METHODS))
    if not features:
        raise InputError(f'`layer` {layer} outputs no feature map. Name its parent or a submodule.')
    if method == 'featmap':
        return [x[0].detach().abs().mean(0) for x in features]
    if method == 'eigencam':
        return [project_on_principal_component(x[0].detach()) for x in features]
    gradients = torch.autograd.grad(scores[scores >= thresholds].sum(), features, allow_unused=True)
    if all(gradient is None for gradient in gradients):
        raise InputError(f'`layer` {layer} does not affect the scores, which {method} requires.')
    # The sum over cells, unlike the mean, gives levels of different sizes a common scale.
    get_weights = torch.relu if method == 'layercam' else lambda x: x.sum((1, 2), keepdim=True)
    return [
        (get_weights(gradient[0]) * x[0].detach()).sum(0).relu()
        for x, gradient in zip(features, gradients, strict=True)
        if gradient is not None
    ]
