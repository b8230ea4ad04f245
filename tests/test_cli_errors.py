"""An invalid command gives one line that names the cause, and exit status 2."""

import shlex
import shutil

import pytest

from mmdefect.cli import main
from mmdefect.utils import pretrained
from mmdefect.utils.messages import format_count
from tests.blobs import write_frame
from tests.helpers import write_text_file

PREDICT = 'predict a.png --model steel_neu'
EXPECTED_ERRORS = {
    'predcit': "invalid choice: 'predcit'",
    'predict a.png': 'required: --out (see `mmdefect predict --help`)',
    f'{PREDICT} --out o --drw': 'Did you mean "--draw"?',
    'data import x --out o --clases=a': 'Did you mean "--classes"?',
    f'{PREDICT} --out o --score-thr 0,5': 'from 0 to 1, such as 0.25, got "0,5"',
    f'{PREDICT} --out o --score-thr nan': 'from 0 to 1',
    f'{PREDICT} --out o --tile big': 'a whole number',
    f'{PREDICT} --out notes.txt': 'notes.txt: is a file, but must be a directory.',
    'predict absent.png --model steel_neu --out o': 'error: absent.png: cannot read',
    'predict a.png --out o --model bundle.zip': 'Unpack it',
    'predict a.png --out o --model a.png': 'a.png is not a checkpoint',
    'serve --port 99999': 'a port from 0 to 65535',
    'study psc_table3 --shard 3/2': 'from 1/N to N/N',
    'study psc_table3 --predictions baseline.json': 'ROW=FILE',
    'data import . --out o --classes absent.txt': 'absent.txt: no such file or directory.',
    'score absent.json --data DATA': 'COCO results (No such file or directory).',
    'score detections.jsonl --data DATA': 'predict --coco',
    'score absent.json --data DATA/annotations/test.json': '--data takes the directory',
    'export run --out o': 'Did you mean run',
    'export bundle --out o': 'bundle is a bundle',
    'test run/best.pth steel_quick': 'holds weights',
    'train steel_quick --data DATA --load-from absent.pth': 'No checkpoint file absent.pth',
    'train steel_quick --cfg-options lr=0.1': 'Did you mean "optim_wrapper.optimizer.lr"?',
    'train steel_quick --cfg-options train_cgf.max_epochs=1': 'mean "train_cfg.max_epochs"?',
    'train steel_quick --cfg-options max_epochs=1': 'retarget',
}


@pytest.mark.parametrize('line', EXPECTED_ERRORS)
def test_invalid_command_prints_one_error_line(line, dataset, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_frame(tmp_path / 'a.png')
    for name in ('notes.txt', 'bundle.zip', 'run/best.pth', 'detections.jsonl'):
        write_text_file(tmp_path / name, '{}\n{}\n')
    shutil.copytree(pretrained.BUNDLE, 'bundle')
    try:
        status = main([argument.replace('DATA', str(dataset)) for argument in shlex.split(line)])
    except SystemExit as error:
        status = error.code
    output = capsys.readouterr()
    assert (status, output.out, output.err.count('\n')) == (2, '', 1)
    assert output.err.startswith('error: ') and EXPECTED_ERRORS[line] in output.err


def test_no_arguments_prints_help(capsys):
    with pytest.raises(SystemExit):
        main([])
    assert 'find defects in images' in capsys.readouterr().out


def test_format_count_pluralizes_noun():
    pairs = (1, 'image'), (0, 'defect'), (2000, 'box'), (3, 'class')
    assert [format_count(*x) for x in pairs] == ['1 image', '0 defects', '2,000 boxes', '3 classes']
