"""YOLO11's model sizes, shared by its backbone, neck and head."""

from dataclasses import dataclass

from mmyolo.models.utils import make_divisible


@dataclass(frozen=True)
class ModelScale:
    num_blocks: int
    multiplier: float
    max_channels: int
    always_nested: bool  # every C3k2 unit is a C3k

    def scale_channels(self, base_channels: int) -> int:
        return make_divisible(min(base_channels, self.max_channels), self.multiplier)


SCALES = {
    'n': ModelScale(1, 0.25, 1024, False),
    's': ModelScale(1, 0.50, 1024, False),
    'm': ModelScale(1, 1.00, 512, True),
    'l': ModelScale(2, 1.00, 512, True),
    'x': ModelScale(2, 1.50, 512, True),
}


def get_scale(name: str) -> ModelScale:
    if name not in SCALES:
        raise ValueError(f'scale must be one of {", ".join(SCALES)}, got {name!r}')
    return SCALES[name]
