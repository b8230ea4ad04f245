"""Distil DINOv2's patch features into the small network that `mmdefect learn` uses.

docs/anomaly.md gives the command, and credits the images and the pretrained weights.
"""

import argparse
import copy
import itertools
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
import torch.nn.functional as F
from distillation_crops import BatchRenderer, list_sources, load_sources
from onnx import helper, numpy_helper
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from tqdm import trange

from mmdefect.data.store import NEU_DET_ROOT
from mmdefect.engine.optimizers.muon import MuonAdamW
from mmdefect.export.graph import OPSET

TEACHER = 'vit_small_patch14_dinov2.lvd142m'
BACKBONE = 'mobilenetv4_conv_small.e2400_r224_in1k'
TEACHER_DEPTH, TEACHER_CHANNELS = 9, 384
WIDTH = 160
GRID_SIZE, TEACHER_STRIDE, STUDENT_STRIDE = 16, 14, 16
MEAN = torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1)
STD = torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1)
RENDER_BATCH_SIZE, BATCH_SIZE = 8, 16
LEARNING_RATE, WARM_UP_STEPS, DECAY_FRACTION = 0.004, 20, 0.8
DEVIATION_WEIGHT = 0.5
MIN_HALF_PRECISION_SIZE = 1024  # smaller tensors stay in float32


class ConvBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(width, width, 5, padding=2, groups=width, bias=False),
            nn.BatchNorm2d(width),
            nn.Conv2d(width, 3 * width, 1),
            nn.ReLU(),
            nn.Conv2d(3 * width, width, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class Student(nn.Module):
    """MobileNetV4-small's strides 8, 16 and 32, fused at stride 16."""

    def __init__(self, width: int = WIDTH) -> None:
        super().__init__()
        backbone = timm.create_model(BACKBONE, pretrained=True)
        self.stride8 = nn.Sequential(backbone.conv_stem, backbone.bn1, *backbone.blocks[:2])
        self.stride16, self.stride32 = backbone.blocks[2:4]
        self.lateral8 = nn.Conv2d(64, width, 2, stride=2)
        self.lateral16 = nn.Conv2d(96, width, 1)
        self.lateral32 = nn.Conv2d(128, width, 1)
        self.context = nn.Conv2d(128, width, 1)
        self.blocks = nn.Sequential(nn.BatchNorm2d(width), ConvBlock(width), ConvBlock(width))
        self.output = nn.Conv2d(width, TEACHER_CHANNELS, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_features(self.stride8(images))

    def compute_features(self, fine: Tensor) -> Tensor:
        """Continue from the output of `stride8`, which is frozen."""
        middle = self.stride16(fine)
        coarse = self.stride32(middle)
        upsampled = F.interpolate(self.lateral32(coarse), scale_factor=2.0, mode='bilinear')
        context = self.context(coarse.mean((2, 3), keepdim=True))
        fused = self.lateral8(fine) + self.lateral16(middle) + upsampled + context
        return self.output(self.blocks(fused))


class DeployedStudent(nn.Module):
    """Takes (1, H, W, 3) 8-bit BGR, and outputs `WIDTH` channels with the same distances."""

    def __init__(self, student: Student) -> None:
        super().__init__()
        self.student = student = copy.deepcopy(student).requires_grad_(False)
        # The last layer's outputs span only as many dimensions as it has inputs.
        affine = torch.cat([student.output.weight.flatten(1), student.output.bias[:, None]], 1)
        affine = torch.linalg.svd(affine, full_matrices=False).U[:, :WIDTH].T @ affine
        student.output = nn.Conv2d(WIDTH, WIDTH, 1)
        student.output.load_state_dict(dict(weight=affine[:, :-1, None, None], bias=affine[:, -1]))
        stem = student.stride8[0]
        stem.weight.copy_((stem.weight / (255 * STD)).flip(1))
        self.register_buffer('mean', 255 * MEAN.flip(1))

    def forward(self, image: Tensor) -> Tensor:
        return self.student(image.permute(0, 3, 1, 2).float() - self.mean)


@torch.no_grad()
def cache_samples(student: Student, sources: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the student's stride-8 features and the targets of `count` crops and their mirrors."""
    teacher = timm.create_model(TEACHER, pretrained=True, dynamic_img_size=True).eval()
    teacher.blocks = teacher.blocks[:TEACHER_DEPTH]
    renderer = BatchRenderer(sources, RENDER_BATCH_SIZE, (GRID_SIZE * STUDENT_STRIDE,) * 2)
    inputs, targets = [], []
    for _ in trange(count // RENDER_BATCH_SIZE, desc='Running the teacher'):
        images = ((renderer.render_batch() * 255).round() / 255 - MEAN) / STD
        resized = F.interpolate(images, GRID_SIZE * TEACHER_STRIDE, mode='bicubic')
        tokens = teacher.forward_features(resized)[:, teacher.num_prefix_tokens :]
        target = F.normalize(tokens, dim=2).unflatten(1, (GRID_SIZE, GRID_SIZE)).half()
        inputs += [student.stride8(batch).half() for batch in (images, images.flip(3))]
        targets += [target, target.flip(2)]
    return torch.cat(inputs), torch.cat(targets).flatten(1, 2)


def compute_loss(actual: Tensor, target: Tensor) -> Tensor:
    """Compare (N, patches, C) features, and also their deviations from their image's mean."""
    actual = F.normalize(actual, dim=2)
    loss = 1 - (actual * target).sum(2).mean()
    actual, target = (features - features.mean(1, keepdim=True) for features in (actual, target))
    # Patches that differ from the rest of their image count more: defects are such patches.
    energy = target.square().sum(2)
    errors = energy / energy.mean(1, keepdim=True) * (1 - F.cosine_similarity(actual, target, 2))
    return loss + DEVIATION_WEIGHT * errors.mean()


def train_student(student: Student, inputs: Tensor, targets: Tensor, step_count: int) -> None:
    student.output.bias.data = 20 * targets[:500].float().mean((0, 1))
    groups = [
        dict(params=[x for x in student.parameters() if x.ndim > 1], weight_decay=0.05),
        dict(params=[x for x in student.parameters() if x.ndim <= 1], weight_decay=0.0),
    ]
    optimizer = MuonAdamW(groups, betas=(0.9, 0.98))
    batches = (x for _ in itertools.count() for x in torch.randperm(len(inputs)).split(BATCH_SIZE))
    student.train().stride8.eval()
    for step, indices in zip(
        progress := trange(step_count, desc='Training'), batches, strict=False
    ):
        factor = min((step + 1) / WARM_UP_STEPS, 1, (1 - step / step_count) / DECAY_FRACTION)
        for group in optimizer.param_groups:
            group['lr'] = LEARNING_RATE * factor
        fine = inputs[indices].to(torch.float32, memory_format=torch.channels_last)
        actual = student.compute_features(fine).flatten(2).transpose(1, 2)
        loss = compute_loss(actual, targets[indices].float())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        progress.set_postfix(loss=loss.item(), refresh=False)


def export_student(student: Student, path: Path) -> None:
    """Write an ONNX model for sides that are multiples of 32, with its kernels in float16."""
    sides = {1: 32 * torch.export.Dim('rows'), 2: 32 * torch.export.Dim('columns')}
    program = torch.onnx.export(
        DeployedStudent(student).eval(),
        (torch.zeros(1, 128, 192, 3, dtype=torch.uint8),),
        input_names=['image'],
        output_names=['features'],
        opset_version=OPSET,
        dynamic_shapes=(sides,),
        verbose=False,
    )
    ClearMetadataAndDocStringPass()(program.model)
    model = program.model_proto
    del model.graph.value_info[:]
    for tensor in model.graph.initializer:
        if (values := numpy_helper.to_array(tensor)).size >= MIN_HALF_PRECISION_SIZE:
            stored = f'{tensor.name}.half'
            cast = helper.make_node('Cast', [stored], [tensor.name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored))
    onnx.checker.check_model(model)
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, help='holds cr7-det, bsdata and gc10-samples')
    parser.add_argument('--neu-det', type=Path, default=Path(NEU_DET_ROOT), help='imported')
    parser.add_argument('--out', type=Path, required=True, help='the ONNX file to write')
    parser.add_argument('--crops', type=int, default=2432, help='each takes 0.65 MB of memory')
    parser.add_argument('--steps', type=int, default=855)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    student = Student().eval().to(memory_format=torch.channels_last)
    sources = load_sources(list_sources(arguments.data, arguments.neu_det))
    train_student(student, *cache_samples(student, sources, arguments.crops), arguments.steps)
    export_student(student, arguments.out)


if __name__ == '__main__':
    main()
