import pytest

from mmdefect.data.audit.kinds import KINDS
from mmdefect.data.audit.readiness import find_blocking_kinds
from mmdefect.data.audit.schema import Audit, Finding
from mmdefect.data.importer import ImportOptions, import_dataset
from tests.data.exporters import format_voc
from tests.helpers import write_noise_image, write_text_file


@pytest.mark.parametrize(
    'counts, expected',
    [
        (dict(box_clipped=3, duplicate=30, too_small=2), []),
        (dict(leak=5, box_clipped=3), ['leak']),
        (dict(unlabelled=9, box_clipped=30), ['unlabelled', 'box_clipped']),
    ],
)
def test_blocking_findings(dataset, counts, expected):
    audit = Audit.model_validate_json((dataset / 'audit.json').read_bytes())
    findings = {
        kind: Finding(level=KINDS[kind][0], message='', count=count, items=[])
        for kind, count in counts.items()
    }
    assert find_blocking_kinds(audit.model_copy(update=dict(findings=findings))) == expected


def test_audit_page_opens_with_what_to_fix(dataset, browser, tmp_path):
    browser.open(dataset / 'audit.html')
    assert browser.get_text('h1') == 'Fit to train'
    for index in range(12):
        write_noise_image(tmp_path / f'source/{index}.png')
        boxes = [('划痕', 9, 9, 40, 40), ('scratch' if index else 'scrach', 50, 9, 90, 40)]
        write_text_file(tmp_path / f'source/{index}.xml', format_voc(boxes))
    import_dataset(tmp_path / 'source', tmp_path / 'out', ImportOptions(split='4:1:1'))

    browser.open(tmp_path / 'out/audit.html')
    assert 'Fix first: 1 · Class names that may be typos' in browser.get_text('.answer')
    browser.check_layout()
    browser.click('.answer a')
    assert '"scrach" is in 0.png' in browser.get_text('details[open]')
    browser.click('figure svg')
    assert '划痕' in browser.get_texts('#viewer text')
