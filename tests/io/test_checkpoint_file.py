import pytest

from mmdefect.io.checkpoint_file import find_checkpoint
from mmdefect.utils import pretrained
from mmdefect.utils.errors import InputError


@pytest.mark.parametrize(
    ('offset', 'length'), [(253_952, 2**17), (0, 4096), (1_000_000, 4), (-3000, 2000), (-50, 50)]
)
def test_zeroed_block_is_detected(tmp_path, offset, length):
    data = bytearray(pretrained.CHECKPOINT.read_bytes())
    (path := tmp_path / 'a.pth').write_bytes(data)
    assert find_checkpoint(path) == path
    offset %= len(data)
    data[offset : offset + length] = bytes(length)
    path.write_bytes(data)
    with pytest.raises(InputError, match='damaged'):
        find_checkpoint(path)
