"""Locate a checkpoint, and reject damaged and other files before PyTorch is imported."""

import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import ARCHIVE_SUFFIXES
from mmdefect.utils.messages import describe_error


def find_checkpoint(name: str | Path) -> Path:
    """A local file takes precedence over the pretrained model of the same name."""
    path = Path(name)
    if pretrained.is_pretrained_name(path) and not path.is_file():
        return pretrained.get_checkpoint(path)
    if (path / 'best.pth').is_file():
        raise InputError(f'{path} is a work directory. Did you mean {path / "best.pth"}?')
    if (path / 'model.onnx').is_file():
        raise InputError(f'{path} is a bundle. This takes the checkpoint that it was made from.')
    if not path.is_file():
        raise InputError(f'No checkpoint file {path}.')
    if path.suffix.lower() in ARCHIVE_SUFFIXES:
        raise InputError(f'{path} is an archive. Unpack it first.')
    with path.open('rb') as file:  # given a path, zipfile would hide a PermissionError
        try:
            _verify_checksums(file)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            RuntimeError,
            ValueError,
            OSError,
        ) as error:
            raise InputError(
                f'{path} is not a checkpoint, or is damaged ({describe_error(error)}).'
            ) from error
    return path


def _verify_checksums(file: BinaryIO) -> None:
    """`torch.load` ignores the archive's checksums, and would return corrupt weights."""
    with zipfile.ZipFile(file) as archive:
        # All are 0 if `torch.serialization.set_crc32_options` disabled them.
        if any(entry.CRC for entry in archive.infolist()) and (name := archive.testzip()):
            raise zipfile.BadZipFile(f'wrong checksum of {name}')
