import errno
import itertools
from pathlib import Path

import pytest

from mmdefect.utils.errors import InputError, RunError
from mmdefect.utils.files import (
    atomic_write,
    check_output_directory,
    lock_directory,
    staged_directory,
    write_file,
)
from tests.helpers import run_python, write_text_file

ENTRIES = ('manifest.json', 'model.onnx')


@pytest.mark.parametrize(
    ('names', 'options', 'cause'),
    [
        ((), {}, None),
        (['Thumbs.db', 'lost+found/1'], {}, None),
        (ENTRIES, {}, 'already contains a bundle'),
        (ENTRIES, dict(overwrite=True), None),
        (['model.onnx'], dict(overwrite=True), 'is not a bundle'),
        ([*ENTRIES, 'notes.txt'], dict(overwrite=True), 'notes.txt besides the bundle'),
        ([*ENTRIES, 'notes.txt'], dict(overwrite=True, is_shared=True), None),
        (['notes.txt'], dict(is_shared=True), None),
        (['model.onnx'], dict(is_shared=True), 'is not a bundle'),
    ],
)
def test_output_directory_check(tmp_path, names, options, cause):
    for name in names:
        write_text_file(tmp_path / 'output' / name, '')
    if cause is None:
        assert check_output_directory(tmp_path / 'output', 'bundle', ENTRIES, **options) is None
        return
    with pytest.raises(InputError, match=cause):
        check_output_directory(tmp_path / 'output', 'bundle', ENTRIES, **options)


def publish_bundle(directory, text):
    with staged_directory(directory, ENTRIES) as staging:
        for name in ENTRIES:
            write_text_file(staging / name, text)


def read_files(directory):
    paths = filter(Path.is_file, directory.rglob('*'))
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def refuse_renames(monkeypatch, should_refuse):
    """`should_refuse` takes the index of the call."""
    replace, counter = Path.replace, itertools.count()

    def replace_or_raise(source, target):
        if should_refuse(next(counter)):
            raise PermissionError(errno.EACCES, 'Access is denied', str(source))
        return replace(source, target)

    monkeypatch.setattr('mmdefect.utils.files.RENAME_RETRY_DELAYS', (0, 0))
    monkeypatch.setattr(Path, 'replace', replace_or_raise)


def test_publication_never_renames_the_directory_or_writes_beside_it(tmp_path):
    publish_bundle(directory := tmp_path / 'mount', 'old')
    before = directory.stat().st_ino, tmp_path.stat().st_mtime_ns
    publish_bundle(directory, 'new')
    assert (directory.stat().st_ino, tmp_path.stat().st_mtime_ns) == before
    assert read_files(directory) == dict.fromkeys(ENTRIES, 'new')


def test_files_added_during_a_run_are_kept(tmp_path):
    with staged_directory(tmp_path) as staging:
        write_text_file(staging / 'model.onnx', 'new')
        write_text_file(tmp_path / 'model.onnx', 'mine')
        write_text_file(tmp_path / 'notes.txt', 'mine')
    expected = {'model.onnx': 'new', 'earlier-run-1/model.onnx': 'mine', 'notes.txt': 'mine'}
    assert read_files(tmp_path) == expected


def test_lock_excludes_other_processes_until_its_holder_dies(tmp_path):
    program = (
        'import os, pathlib; from mmdefect.utils.files import staged_directory\n'
        'with staged_directory(pathlib.Path()) as x: (x / "a").touch(); os._exit(7)'
    )
    with lock_directory(tmp_path):
        assert 'Another command' in run_python('-c', program, cwd=tmp_path).stderr
    assert run_python('-c', program, cwd=tmp_path).returncode == 7
    check_output_directory(tmp_path)
    publish_bundle(tmp_path, 'new')
    assert read_files(tmp_path) == dict.fromkeys(ENTRIES, 'new')


def test_refused_rename_is_retried(tmp_path, monkeypatch):
    publish_bundle(tmp_path, 'old')
    refuse_renames(monkeypatch, lambda index: index % 3 < 2)
    publish_bundle(tmp_path, 'new')
    with atomic_write(tmp_path / 'a') as file:
        file.write(b'new')
    assert read_files(tmp_path) == dict.fromkeys([*ENTRIES, 'a'], 'new')


@pytest.mark.parametrize('first_refused', range(5))
def test_failed_publication_keeps_finished_work(tmp_path, monkeypatch, first_refused):
    publish_bundle(tmp_path, 'old')
    refuse_renames(monkeypatch, lambda index: index >= first_refused)
    with pytest.raises(RunError, match='finished result is kept'):
        publish_bundle(tmp_path, 'new')
    files = read_files(tmp_path)
    assert list(files.values()).count('new') == 2
    assert files.get('manifest.json') in (None, files.get('model.onnx'))
    monkeypatch.undo()
    check_output_directory(tmp_path, 'bundle', ENTRIES, overwrite=True)
    with staged_directory(tmp_path, ENTRIES):
        pass
    assert read_files(tmp_path) == dict.fromkeys(ENTRIES, 'new' if first_refused else 'old')


def test_failed_rename_keeps_the_finished_file(tmp_path, monkeypatch):
    refuse_renames(monkeypatch, lambda _: True)
    with pytest.raises(OSError, match=r'a\.partial'), atomic_write(tmp_path / 'a') as file:
        file.write(b'new')
    assert read_files(tmp_path) == {'a.partial': 'new'}


@pytest.mark.skipif(not Path('/dev/full').exists(), reason='needs /dev/full')
def test_full_disk_names_the_output_and_leaves_no_file(tmp_path):
    (tmp_path / 'a.jpg').symlink_to('/dev/full')
    with pytest.raises(OSError, match=r'No space.*a\.jpg'):
        write_file(tmp_path / 'a.jpg', b'data')
    with pytest.raises(OSError) as error, staged_directory(tmp_path / 'out') as staging:
        (staging / 'a.jpg').symlink_to('/dev/full')
        write_file(staging / 'a.jpg', b'data')
    assert error.value.filename == str(tmp_path / 'out/a.jpg') and not list(tmp_path.iterdir())
