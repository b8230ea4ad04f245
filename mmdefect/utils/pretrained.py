"""The packaged pretrained models, which commands accept by name."""

from pathlib import Path

NAMES = ('steel_neu',)
NAME = NAMES[0]  # the default
DIRECTORY = Path(__file__).parents[1] / 'weights'
BUNDLE, CHECKPOINT = DIRECTORY / NAME, DIRECTORY / f'{NAME}.pth'
NOTICE = (
    f'Using the pretrained {NAME}. It detects six defects of hot-rolled strip in close-ups of '
    'about 200 px, and saw no defect-free steel. For other images, train a model and set --model.'
)


def is_pretrained_name(path: Path) -> bool:
    return str(path) in NAMES


def get_checkpoint(name: str | Path) -> Path:
    """Return the checkpoint for a model's name, or for its bundle."""
    return DIRECTORY / f'{Path(name).name}.pth'


def is_pretrained(path: Path) -> bool:
    """Return whether `path` is in the installed package, where no command may write."""
    return path.resolve().is_relative_to(DIRECTORY.resolve())
