"""VoTT 2's JSON export, and the `*-asset.json` files of its projects."""

from pathlib import Path

from mmdefect.data.records import Box, ImageAnnotations, parse_number, parse_size

NOT_VISITED = 0  # an asset's `state`


def get_assets(document: dict) -> list[dict]:
    """Return an empty list for a document of another tool."""
    assets = document.get('assets')
    entries = assets.values() if isinstance(assets, dict) else [document]
    return [x for x in entries if isinstance(x, dict) and {'asset', 'regions'} <= x.keys()]


def read_annotations(path: Path, assets: list[dict]) -> list[ImageAnnotations]:
    """A region gives a box for each of its tags. An asset that nobody opened has no labels."""
    all_annotations = []
    for entry in assets:
        asset, boxes = entry['asset'], []
        for index, region in enumerate(entry['regions'], 1):
            box, location = region['boundingBox'], f'{path}, {asset["name"]}, region {index}'
            x, y, width, height = (parse_number(box[k]) for k in ('left', 'top', 'width', 'height'))
            points = [(x, y), (x + width, y + height)]
            boxes += [Box.from_points(tag, points, location) for tag in region['tags'] or ['']]
        if boxes or asset.get('state') != NOT_VISITED:
            size = parse_size(*map((asset.get('size') or {}).get, ('width', 'height')))
            all_annotations.append(ImageAnnotations(path, boxes, asset['name'], size, False))
    return all_annotations
