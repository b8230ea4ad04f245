"""Identify an image by its decoded pixels, whatever its file name, format and dataset."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmdefect.data.store import StoredImage
from mmdefect.io.images import decode_image
from mmdefect.utils.parallel import map_in_threads

HASH_LENGTH = 16  # a content hash is this prefix of a digest: 64 bits


def compute_digest(pixels: np.ndarray) -> str:
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    return digest.hexdigest()


def hash_image_file(path: Path) -> str:
    return compute_digest(decode_image(path).pixels)[:HASH_LENGTH]


def read_content_hashes(root: Path, images: Sequence[StoredImage]) -> list[str]:
    """Return the hashes that the import stored, and decode the images that have none."""
    paths = [root / 'images' / image.file_name for image in images if not image.content_hash]
    computed = iter(list(map_in_threads(hash_image_file, paths, 'Hashing images')))
    return [image.content_hash or next(computed) for image in images]
