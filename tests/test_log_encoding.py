import io
import sys

import pytest

from mmdefect.cli import main


@pytest.mark.parametrize('name', ['stdout', 'stderr'])
def test_redirected_output_is_utf_8_under_a_windows_code_page(monkeypatch, tmp_path, name):
    monkeypatch.delenv('PYTHONIOENCODING', raising=False)
    monkeypatch.setattr(sys, name, stream := io.TextIOWrapper(io.BytesIO(), 'cp1252'))
    command = ['synthetic', '--images', '1'] if name == 'stdout' else ['import', '划痕']
    main(['data', *command, '--out', str(tmp_path / '划痕')])
    assert '划痕' in stream.buffer.getvalue().decode()
