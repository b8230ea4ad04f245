"""Fetch NEU-DET from its public mirror, check it, and import it with the benchmark split."""

import hashlib
import http.client
import io
import json
import logging
import re
import tempfile
import urllib.request
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from mmdefect.data.audit.summary import ImportResult
from mmdefect.data.importer import ImportOptions, import_dataset
from mmdefect.data.store import NEU_DET_ROOT, SPLITS
from mmdefect.data.writer import DATASET_ENTRIES
from mmdefect.io.directories import list_files
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import check_output_directory

logger = logging.getLogger(__name__)

URL = (
    'https://github.com/siddhartamukherjee/NEU-DET-Steel-Surface-Defect-Detection'
    '/archive/351bee21b56bbf97a1e1d18262bceb202eb7ef41.zip'
)
DIGEST = 'e443a6d24c049d1329ac35a8e5d398d6019f9ea5a10763487797294e827a774d'
CREDIT = (
    'NEU-DET, by Kechen Song, Yunhui Yan and colleagues at Northeastern University. '
    'Validation and test split by Wenzhuo Liu and Shiling Yu.'
)
MEMBER = re.compile(r'(^|/)(validation_)?(images|annotations)/[a-z_-]+_\d+\.(jpg|xml)$', re.I)
MAX_DOWNLOAD_BYTES = 2**31
MAX_FILE_BYTES = 2**20  # the largest real one has 24 kB


def download_neu_det(
    out: str | Path = NEU_DET_ROOT, origin: str | Path | None = None, overwrite: bool = False
) -> ImportResult:
    """Fetch NEU-DET, verify its digest, and import it with the benchmark split.

    Args:
        out: The dataset to create.
        origin: A copy to use instead of the mirror: a directory, a zip file or a zip's URL.
        overwrite: Whether to replace an existing dataset.

    Example:
        >>> from mmdefect.data.neu_det import download_neu_det
        >>> result = download_neu_det('data/neu', origin='neu-det.zip')
        >>> result.audit.split_origin
        'kept as given'
    """
    out, origin = Path(out), str(origin or URL)
    is_url = origin.startswith(('http://', 'https://'))
    local = None if is_url else Path(origin)
    check_output_directory(out, 'dataset', DATASET_ENTRIES, overwrite=overwrite, source=local)
    if Path(origin).is_dir():
        paths = [p for p in list_files(Path(origin)) if MEMBER.search(p.as_posix())]
        files = {path.name: path.read_bytes() for path in paths}
    else:
        files = _read_archive(_download_archive(origin) if is_url else Path(origin), origin)
    if compute_digest(files) != DIGEST:
        raise InputError(
            f'{origin} is not the pinned NEU-DET: the digest of its {len(files):,} images and '
            'labels differs (3,600 are expected). '
            'Import another version with `mmdefect data import`.'
        )
    with tempfile.TemporaryDirectory() as temporary:
        source, lists = Path(temporary, 'neu-det'), Path(temporary, 'splits')
        source.mkdir()
        lists.mkdir()
        for name, content in files.items():
            (source / name).write_bytes(content)
        stems = sorted({Path(name).stem for name in files})
        for split, members in get_benchmark_split(stems).items():
            (lists / f'{split}.txt').write_text('\n'.join(members), encoding='utf-8')
        options = ImportOptions(splits=lists, overwrite=overwrite, description=CREDIT)
        result = import_dataset(source, out, options)
    logger.info(CREDIT)
    return result


def compute_digest(files: Mapping[str, bytes]) -> str:
    """Hash names and contents, ignoring directories, and line endings, which git may convert."""
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        if name.endswith('.xml'):
            content = content.replace(b'\r\n', b'\n')
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest()


def get_benchmark_split(stems: list[str]) -> dict[str, list[str]]:
    ids = json.loads(Path(__file__).with_name('neu_det_split.json').read_bytes())
    held_out = {
        f'{name}_{image_id}': split
        for split in ('val', 'test')
        for name, members in ids[split].items()
        for image_id in members
    }
    return {split: [s for s in stems if held_out.get(s, 'train') == split] for split in SPLITS}


def _download_archive(url: str) -> io.BytesIO:
    archive = io.BytesIO()
    try:
        with (
            urllib.request.urlopen(url, timeout=60) as response,
            tqdm(
                desc='Downloading', total=response.length, unit='B', unit_scale=True, disable=None
            ) as bar,
        ):
            while chunk := response.read(2**18):
                bar.update(archive.write(chunk))
                if archive.tell() > MAX_DOWNLOAD_BYTES:
                    raise InputError(f'{url} is over 2 GB, far larger than NEU-DET.')
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f'Cannot download {url} ({error}). Fetch it another way, then run: '
            'mmdefect data download neu-det --from FILE.zip'
        ) from error
    return archive


def _read_archive(file: Path | io.BytesIO, origin: str) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(file) as archive:
            return {
                PurePosixPath(member.filename).name: archive.read(member)
                for member in archive.infolist()
                if MEMBER.search(member.filename) and member.file_size <= MAX_FILE_BYTES
            }
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f'{origin} is neither a directory nor a complete zip file.') from error
