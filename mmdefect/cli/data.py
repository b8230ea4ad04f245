"""`mmdefect data import`, `review`, `download` and `synthetic`."""

from pathlib import Path
from typing import Any

from mmdefect.cli.image_options import add_bayer_option
from mmdefect.cli.options import add_backend_option, add_device_option, make_int_parser
from mmdefect.utils.errors import InputError


def add_parser(commands: Any) -> None:
    group = commands.add_parser('data', help='import, review, download or generate a dataset')
    actions = group.add_subparsers(required=True, metavar='ACTION')

    parser = actions.add_parser(
        'import', help='create an audited dataset from a labelled directory'
    )
    add = parser.add_argument
    add(
        'source',
        type=Path,
        metavar='SRC',
        help='images with masks, or VOC, YOLO, COCO, CVAT, LabelMe, Label Studio or VoTT labels',
    )
    add('--out', type=Path, required=True, metavar='DIR', help='the dataset to create')
    add('--overwrite', action='store_true', help='replace the dataset in DIR')
    add('--base', type=Path, metavar='OLD', help='make the next version of this dataset')
    add(
        '--accept-predictions',
        action='store_true',
        help='take label files from `predict` or `select` as checked, even if nobody saved them',
    )
    names = dict(nargs='+', action='extend', default=[])
    add(
        '--classes',
        **names,
        metavar='NAME',
        help="all classes in order, or a file of them; they name YOLO's indices",
    )
    add('--rename', **names, metavar='OLD=NEW', help='rename or merge classes')
    add('--drop', **names, metavar='NAME', help='exclude the boxes of these classes')
    add(
        '--ignore',
        **names,
        metavar='PATTERN',
        help="files or directories to skip, such as '*.txt'",
    )
    add(
        '--unlabelled',
        choices=['skip', 'clean'],
        default='skip',
        help='exclude images that have no label file (default), or keep them as defect-free',
    )
    add(
        '--size-mismatch',
        choices=['keep', 'rescale'],
        help='what to do with boxes whose label file states another image size',
    )
    add(
        '--white-level',
        type=make_int_parser(1),
        metavar='N',
        help='the value of white in 16-bit images (default: from their bit depth)',
    )
    add_bayer_option(parser)
    splits = parser.add_mutually_exclusive_group().add_argument
    splits('--splits', type=Path, metavar='DIR', help='use its train.txt, val.txt and test.txt')
    splits('--split', metavar='8:1:1', help='make a new split, even if the source has one')
    add(
        '--group-by', metavar='REGEX', help='images whose names give equal matches are in one split'
    )
    add(
        '--seed', type=make_int_parser(0), default=0, metavar='N', help='for the split (default: 0)'
    )
    add(
        '--img-size',
        type=make_int_parser(32),
        default=640,
        metavar='N',
        help='the input size at which to warn of small defects (default: 640)',
    )
    parser.set_defaults(run=run_import)

    parser = actions.add_parser('review', help='rank the labels that a model disagrees with')
    add = parser.add_argument
    add('data', type=Path, metavar='DIR', help='a dataset')
    add('--model', required=True, metavar='MODEL', help='a bundle or checkpoint with its classes')
    add('--out', dest='output_directory', type=Path, metavar='DIR', help='default: DIR-review')
    add(
        '--count',
        type=make_int_parser(1),
        default=200,
        metavar='N',
        help='of images to show, and to copy for correction (default: 200)',
    )
    add_backend_option(parser)
    add_device_option(parser)
    parser.set_defaults(run=run_review)

    parser = actions.add_parser('download', help='fetch a public dataset')
    add = parser.add_argument
    add('name', choices=['neu-det'])
    add(
        '--from',
        dest='origin',
        metavar='PATH',
        help='a copy of the mirror: a directory, zip or URL',
    )
    add('--out', type=Path, metavar='DIR', help='default: data/neu-det, as in the configs')
    add('--overwrite', action='store_true', help='replace the dataset in DIR')
    parser.set_defaults(run=run_download)

    parser = actions.add_parser(
        'synthetic', help='generate a labelled directory of steel-like images'
    )
    add = parser.add_argument
    add('--out', type=Path, required=True, metavar='DIR')
    add(
        '--images',
        dest='count',
        type=make_int_parser(1),
        default=400,
        metavar='N',
        help='default: 400',
    )
    add('--side', type=int, default=160, metavar='N', help='in pixels (default: 160)')
    add('--frame', type=int, metavar='N', help='make frames of a strip, N pixels square')
    add('--seed', type=make_int_parser(0), default=0, metavar='N')
    parser.set_defaults(run=run_synthetic)


def run_import(
    source: Path, out: Path, classes: list[str], rename: list[str], **flags: Any
) -> None:
    from mmdefect.data.formats.class_lists import read_class_list
    from mmdefect.data.importer import ImportOptions, import_dataset

    if len(classes) == 1:
        path = Path(classes[0])
        is_file = path.is_file() or path.suffix in ('.txt', '.names', '.yaml')
        classes = list(read_class_list(path)) if is_file else classes[0].split(',')
    renames = {}
    for entry in rename:
        old, _, new = entry.partition('=')
        if not old.strip() or not new.strip():
            raise InputError(f'--rename takes OLD=NEW, got "{entry}".')
        renames[old] = new
    import_dataset(source, out, ImportOptions(classes, renames, **flags))


def run_review(**options: Any) -> None:
    from mmdefect.workflows.review import review_labels

    review_labels(**options)


def run_download(name: str, origin: str | None, out: Path | None, overwrite: bool) -> None:
    from mmdefect.data.neu_det import download_neu_det
    from mmdefect.data.store import NEU_DET_ROOT

    download_neu_det(out or NEU_DET_ROOT, origin, overwrite)


def run_synthetic(out: Path, count: int, side: int, seed: int, frame: int | None) -> None:
    from mmdefect.data.synthetic import write_synthetic

    write_synthetic(out, count, side, seed, frame)
