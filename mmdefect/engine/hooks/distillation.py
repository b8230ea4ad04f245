"""Train a detector against trained teachers as well as the labels."""

from collections.abc import Sequence

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmyolo.registry import HOOKS

from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.unwrap import unwrap_model
from mmdefect.models import DefectDetector, YOLO11Head
from mmdefect.models.losses.distillation import DistillationLoss
from mmdefect.models.rebuild import rebuild
from mmdefect.utils.errors import InputError


def _get_output_layout(model: DefectDetector, classes: Sequence[str], name: str) -> dict:
    if not (isinstance(model, DefectDetector) and isinstance(model.bbox_head, YOLO11Head)):
        raise InputError(f'DistillationHook needs a DefectDetector with YOLO11Head as {name}.')
    module = model.bbox_head.head_module
    return dict(classes=list(classes), strides=list(module.featmap_strides), bins=module.reg_max)


@HOOKS.register_module()
class DistillationHook(Hook):
    """Add a `DistillationLoss` during training. Teachers see the student's augmented batches.

    Args:
        teachers: Checkpoints. They must not have been trained on the validation or test images.
        class_weight, box_weight: Of the losses on class scores and on box sides.
    """

    def __init__(
        self, teachers: Sequence[str], class_weight: float = 1.0, box_weight: float = 4.0
    ) -> None:
        if isinstance(teachers, str) or not teachers:
            raise InputError(f'`teachers` must be a list of checkpoints, got {teachers!r}.')
        self.teachers, self.weights = teachers, (class_weight, box_weight)

    def before_train(self, runner: Runner) -> None:
        student, teachers = unwrap_model(runner.model), []
        classes = runner.train_dataloader.dataset.metainfo['classes']
        expected = _get_output_layout(student, classes, 'the student')
        for path in self.teachers:
            checkpoint = read_checkpoint(path)
            teacher = rebuild(checkpoint, path)
            classes = checkpoint['meta']['dataset_meta']['classes']
            if (actual := _get_output_layout(teacher, classes, str(path))) != expected:
                raise InputError(f'The teacher {path} has {actual}; the student has {expected}.')
            teachers.append(teacher.to(student.data_preprocessor.device))
        student.distillation_loss = DistillationLoss(teachers, *self.weights)

    def after_train(self, runner: Runner) -> None:
        unwrap_model(runner.model).distillation_loss = None
