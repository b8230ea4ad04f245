import sys

import pytest
from packaging.requirements import Requirement

from mmdefect import Detector, InputError
from tests.helpers import ROOT, make_scratch_image


@pytest.mark.parametrize(
    'system, machine, has_wheel',
    [('linux', 'x86_64', True), ('linux', 'aarch64', True), ('win32', 'AMD64', True),
     ('darwin', 'arm64', True), ('win32', 'ARM64', False), ('darwin', 'x86_64', False)],
)  # fmt: skip
def test_openvino_is_required_only_where_it_has_a_wheel(system, machine, has_wheel):
    lines = (ROOT / 'requirements/inference.txt').read_text('utf-8').splitlines()
    (requirement,) = (Requirement(line) for line in lines if line.startswith('openvino>'))
    environment = dict(sys_platform=system, platform_machine=machine)
    assert requirement.marker.evaluate(environment) == has_wheel


def test_bundles_fall_back_to_onnx_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, 'openvino', None)
    detector = Detector()
    assert detector.backend.description.startswith('ONNX Runtime')
    assert 'scratches' in detector(make_scratch_image()).names
    with pytest.raises(InputError, match='openvino is not installed'):
        Detector(backend='openvino')
