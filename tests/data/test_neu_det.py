import functools
import http.server
import threading
import zipfile

import pytest

from mmdefect.data import neu_det
from tests.data.exporters import format_voc
from tests.helpers import read_stored_splits, write_noise_image

SPLITS = {'crazing_1': 'train', 'crazing_10': 'val'}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server with a two-image archive, laid out as the real one."""
    files = {}
    with zipfile.ZipFile(tmp_path / 'pinned.zip', 'w') as archive:
        for stem, prefix in zip(SPLITS, ('', 'Validation_'), strict=True):
            image = write_noise_image(tmp_path / 'made' / f'{stem}.jpg').read_bytes()
            label = format_voc([('crazing', 1, 2, 30, 40)]).encode()
            files |= {f'{stem}.jpg': image, f'{stem}.xml': label}
            archive.writestr(f'repo/{prefix}Images/{stem}.jpg', image)
            archive.writestr(f'repo/{prefix}Annotations/{stem}.xml', label.replace(b'\n', b'\r\n'))
        archive.writestr('repo/outputs/crazing_1.jpg', b'a drawing')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv('no_proxy', '127.0.0.1')
        monkeypatch.setattr(neu_det, 'URL', f'http://127.0.0.1:{server.server_port}/pinned.zip')
        monkeypatch.setattr(neu_det, 'DIGEST', neu_det.compute_digest(files))
        monkeypatch.chdir(tmp_path)
        yield tmp_path / 'pinned.zip'
        server.shutdown()


@pytest.mark.parametrize('flags', [(), ('--from', 'pinned.zip'), ('--from', 'repo')])
def test_mirror_imports_with_benchmark_split(cli, mirror, tmp_path, flags):
    with zipfile.ZipFile(mirror) as archive:
        archive.extractall(tmp_path)
    assert 'Kechen Song' in cli('data', 'download', 'neu-det', *flags)
    assert read_stored_splits(tmp_path / 'data/neu-det') == {
        f'{k}.jpg': v for k, v in SPLITS.items()
    }


@pytest.mark.parametrize('failure', ['changed', 'cut', 'gone'])
def test_invalid_mirror_writes_no_output(cli, mirror, tmp_path, failure):
    if failure == 'changed':
        with zipfile.ZipFile(mirror, 'a') as archive:
            archive.writestr('repo/Images/crazing_2.jpg', b'')
    elif failure == 'cut':
        mirror.write_bytes(mirror.read_bytes()[:-99])
    else:
        mirror.unlink()
    cause = dict(changed='digest', cut='complete zip', gone='--from FILE.zip')[failure]
    assert cause in cli('data', 'download', 'neu-det', status=2)
    assert not (tmp_path / 'data').exists()
