"""`mmdefect explain`."""

from typing import Any

from mmdefect.cli.options import add_tiling_options, make_int_parser, parse_fraction


def add_parser(commands: Any) -> None:
    parser = commands.add_parser('explain', help='draw heat maps of what a model responds to')
    add = parser.add_argument
    add('model', metavar='MODEL', help='a checkpoint, or steel_neu')
    add('inputs', nargs='+', metavar='IMAGE', help='images, directories or globs')
    add('--out', dest='output_directory', required=True, metavar='DIR', help='for heat_maps/')
    add(
        '--compare',
        action='append',
        default=[],
        metavar='MODEL',
        help='draw this checkpoint beside the first; may be repeated',
    )
    add('--layer', default='neck', metavar='NAME', help='such as backbone.stage4 (default: neck)')
    methods = ['gradcam', 'layercam', 'eigencam', 'featmap']
    add('--method', choices=methods, default='gradcam', help='(default: gradcam)')
    add('--config', help="MODEL's training config, if it imports custom components")
    add(
        '--score-thr', type=parse_fraction, metavar='X', help='for the boxes and the gradcam target'
    )
    add(
        '--white-level',
        type=make_int_parser(1),
        metavar='N',
        help='the value of white in 16-bit images',
    )
    add_tiling_options(parser)
    parser.set_defaults(run=run)


def run(**options: Any) -> None:
    from mmdefect.workflows.explain import explain

    explain(**options)
