"""Write `audit.json`, and `audit.html` with embedded thumbnails."""

from collections.abc import Sequence
from pathlib import Path

from mmdefect.data.audit.readiness import find_blocking_kinds
from mmdefect.data.audit.schema import Audit, PairRecord
from mmdefect.data.records import Sample
from mmdefect.io.images import read_8_bit
from mmdefect.utils.files import write_json
from mmdefect.utils.parallel import map_in_threads
from mmdefect.visualization.figures import LABEL_LAYER, EmbeddedImage, PageBox, embed_image
from mmdefect.visualization.pages import write_page

IMAGE_SIDE = 1024
EXAMPLES_PER_CLASS = 6
MAX_EXAMPLES = 120
PAIRS_PER_SECTION = 8
ITEMS_PER_FINDING = 200


def write_audit(directory: Path, audit: Audit, samples: Sequence[Sample], title: str) -> None:
    write_json(directory / 'audit.json', audit.model_dump(), indent=1)
    classes = audit.classes
    per_class = max(min(EXAMPLES_PER_CLASS, MAX_EXAMPLES // max(len(classes), 1)), 1)
    files_by_class: dict[str, list[str]] = {name: [] for name in classes}
    for sample in samples:
        for name in {box.name for box in sample.boxes}:
            files_by_class[name].append(sample.file_name)
    examples = {name: _sample_evenly(files, per_class) for name, files in files_by_class.items()}
    sections: dict[str, list[PairRecord]] = {}
    for pair in audit.near_duplicate_pairs:
        sections.setdefault(_get_section(pair), []).append(pair)
    pairs = {
        section: (len(members), _sample_evenly(members, PAIRS_PER_SECTION))
        for section, members in sorted(sections.items())
    }
    shown = {name for names in examples.values() for name in names}
    shown |= {name for _, members in pairs.values() for pair in members for name in pair.images}
    selected = [sample for sample in samples if sample.file_name in shown]

    def build_figure(sample: Sample) -> tuple[str, tuple[EmbeddedImage, list[PageBox]]]:
        pixels = read_8_bit(sample.path, audit.white_level, (IMAGE_SIDE, IMAGE_SIDE)).pixels
        boxes = [PageBox(x.xyxy, classes.index(x.name), x.name, LABEL_LAYER) for x in sample.boxes]
        return sample.file_name, (embed_image(pixels, sample.size), boxes)

    write_page(
        directory / 'audit.html',
        'data/audit/page.html',
        title=title,
        audit=audit,
        examples=examples,
        pairs=pairs,
        figures=dict(map_in_threads(build_figure, selected, 'Drawing the audit')),
        files_by_class=files_by_class,
        blocking_kinds=find_blocking_kinds(audit),
        max_items=ITEMS_PER_FINDING,
    )


def _get_section(pair: PairRecord) -> str:
    if pair.has_label_conflict:
        return 'Duplicates with conflicting labels'
    if pair.splits[0] != pair.splits[1]:
        return 'Leaks between splits'
    return 'Near-duplicates within one split'


def _sample_evenly(items: Sequence, count: int) -> list:
    return list(items[:: max(len(items) // count, 1)][:count])
