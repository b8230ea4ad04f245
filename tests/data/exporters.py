"""Write {image name: [(class, x1, y1, x2, y2)]} as each labelling tool does."""

import json
from pathlib import PurePath
from xml.sax.saxutils import escape, quoteattr

from tests.helpers import write_noise_image, write_text_file

WIDTH, HEIGHT = 100, 80


def format_voc(boxes, name='', size=(WIDTH, HEIGHT)):
    objects = ''.join(
        f'<object><name>{escape(label)}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>'
        f'<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n'
        for label, x1, y1, x2, y2 in boxes
    )
    declared = f'<size><width>{size[0]}</width><height>{size[1]}</height></size>'
    return f'<annotation><filename>{escape(name)}</filename>{declared}\n{objects}</annotation>'


def format_yolo(boxes, classes, polygons=False):
    rows = []
    for label, x1, y1, x2, y2 in boxes:
        x1, x2, y1, y2 = x1 / WIDTH, x2 / WIDTH, y1 / HEIGHT, y2 / HEIGHT
        box = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
        values = (x1, y1, x2, (y1 + y2) / 2, x1, y2) if polygons else box
        rows.append(f'{classes.index(label)} ' + ' '.join(f'{value:.7f}' for value in values))
    return '\n'.join(rows)


def write_labelled_images(directory, stems, boxes=(('pit', 10, 10, 30, 30),)):
    for stem in stems:
        write_noise_image(directory / f'{stem}.png', 40, 40)
        write_text_file(directory / f'{stem}.xml', format_voc(boxes, size=(40, 40)))


def _write_sidecars(root, annotations, images, labels, suffix, format_label):
    for name, boxes in annotations.items():
        write_noise_image(root / images / name)
        write_text_file(root / labels / f'{PurePath(name).stem}{suffix}', format_label(name, boxes))


def export_labelimg_voc(root, annotations, classes):
    _write_sidecars(
        root, annotations, 'JPEGImages', 'Annotations', '.xml', lambda n, b: format_voc(b, n)
    )


def _write_yolo(root, annotations, classes, images, labels, polygons=False):
    _write_sidecars(
        root, annotations, images, labels, '.txt', lambda _, b: format_yolo(b, classes, polygons)
    )


def export_labelimg_yolo(root, annotations, classes):
    _write_yolo(root, annotations, classes, '', '')
    write_text_file(root / 'classes.txt', '\n'.join(classes) + '\n')


def export_ultralytics(root, annotations, classes):
    _write_yolo(root, annotations, classes, 'images/train', 'labels/train')
    names = ''.join(f'  {i}: {json.dumps(c, ensure_ascii=False)}\n' for i, c in enumerate(classes))
    write_text_file(
        root / 'steel.yaml', f'path: D:\\sets\\steel\ntrain: images/train\nnames:\n{names}'
    )


def export_roboflow_polygons(root, annotations, classes):
    _write_yolo(root, annotations, classes, 'train/images', 'train/labels', polygons=True)
    write_text_file(root / 'data.yaml', f'train: ../train/images\nnames: {classes!r}\n')
    write_text_file(root / 'README.roboflow.txt', 'Exported for a test')


def export_darknet(root, annotations, classes):
    _write_yolo(root, annotations, classes, 'obj_train_data', 'obj_train_data')
    write_text_file(root / 'obj.names', '\n'.join(classes))
    write_text_file(root / 'obj.data', 'names = data/obj.names\ntrain = data/train.txt')
    write_text_file(
        root / 'train.txt', '\n'.join(f'data/obj_train_data/{name}' for name in annotations)
    )


def export_label_studio(root, annotations, classes):
    _write_yolo(root, annotations, classes, 'images', 'labels')
    write_text_file(root / 'classes.txt', '\n'.join(classes))
    write_text_file(
        root / 'notes.json', dict(categories=[dict(id=i, name=c) for i, c in enumerate(classes)])
    )


def export_coco(root, annotations, classes):
    images, objects = [], []
    for index, (name, boxes) in enumerate(annotations.items()):
        write_noise_image(root / 'images' / name)
        images.append(dict(id=index, file_name=f'C:\\line 2\\{name}', width=WIDTH, height=HEIGHT))
        for label, x1, y1, x2, y2 in boxes:
            shape = dict(bbox=[x1, y1, x2 - x1, y2 - y1])
            if index % 2:
                shape = dict(segmentation=[[x1, y1, x2, y1, x2, y2]])
            objects.append(dict(shape, image_id=index, category_id=7 * classes.index(label)))
    categories = [dict(id=7 * i, name=c) for i, c in enumerate(classes)][::-1]
    write_text_file(
        root / 'result.json', dict(images=images, annotations=objects, categories=categories)
    )


def export_cvat(root, annotations, classes):
    entries = []
    for name, boxes in annotations.items():
        write_noise_image(root / 'images' / name)
        shapes = ''.join(
            f'<box label={quoteattr(label)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
            if index % 2
            else f'<polygon label={quoteattr(label)} points="{x1},{y1};{x2},{y1};{x1},{y2}"/>'
            for index, (label, x1, y1, x2, y2) in enumerate(boxes)
        )
        shapes += '<tag label="night"/>' * bool(boxes)
        entries.append(f'<image name={quoteattr(name)}>{shapes}</image>')
    write_text_file(root / 'annotations.xml', f'<annotations>{"".join(entries)}</annotations>')


def _write_shapes(root, annotations, get_points):
    def build_document(name, boxes):
        shapes = [
            dict(label=c, shape_type='rectangle', points=get_points(*box)) for c, *box in boxes
        ]
        return dict(shapes=shapes, imagePath=f'..\\{name}', imageWidth=WIDTH, imageHeight=HEIGHT)

    _write_sidecars(root, annotations, '', 'json', '.json', build_document)


def export_labelme(root, annotations, classes):
    _write_shapes(root, annotations, lambda x1, y1, x2, y2: [[x2, y1], [x1, y2]])


def export_x_anylabeling(root, annotations, classes):
    _write_shapes(
        root, annotations, lambda x1, y1, x2, y2: [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]
    )


EXPORTERS = [
    export_labelimg_voc, export_labelimg_yolo, export_ultralytics, export_roboflow_polygons,
    export_darknet, export_label_studio, export_coco, export_cvat, export_labelme,
    export_x_anylabeling,
]  # fmt: skip
