"""The level and message of every kind of finding, most serious first. Both are stored."""

from typing import Final, Literal

WARNING: Final = 'warning'
NOTE: Final = 'note'

KINDS: dict[str, tuple[Literal['warning', 'note'], str]] = {
    'leak': (WARNING, 'Validation or test images that are near-duplicates of an image in another split, which inflates scores. --split 8:1:1 makes a split without leaks'),
    'listed_twice': (WARNING, 'Images that the source puts in two splits; kept in the first of train, val and test'),
    'conflicting_duplicate': (WARNING, 'Images that duplicate another with different labels'),
    'missing_image': (WARNING, 'Labels excluded because their image is missing'),
    'unlabelled': (WARNING, 'Images excluded because they have no label file. --unlabelled clean keeps them as defect-free'),
    'no_usable_box': (WARNING, 'Images excluded because none of their boxes is usable'),
    'tag_only': (WARNING, 'Images excluded because they have a tag but no box. --drop TAG keeps them as defect-free'),
    'not_listed': (WARNING, 'Images excluded because --splits does not list them'),
    'box_outside': (WARNING, 'Boxes excluded because they lie outside the image'),
    'empty_box': (WARNING, 'Boxes excluded because they are single points'),
    'box_clipped': (WARNING, 'Boxes that extended outside the image and were clipped to it'),
    'wrong_size': (WARNING, 'Label files that state another size than their image has; boxes were kept as written. See --size-mismatch'),
    'unverified_orientation': (WARNING, 'Label files that do not show whether their tool applied the EXIF orientation of the image. Check the sample boxes'),
    'merged_labels': (WARNING, 'Images whose label files differ; the boxes of all were kept'),
    'class_typo': (WARNING, 'Class names that may be typos. --rename OLD=NEW merges them'),
    'unnamed_classes': (WARNING, 'YOLO label directories without a class list. --classes names class_0, class_1 and so on'),
    'empty_split': (WARNING, 'Splits without a box, on which nothing can be scored. See --split'),
    'class_missing': (WARNING, 'Classes that a split lacks'),
    'fixed_scene': (WARNING, 'Sets of images so similar, as from a fixed camera, that only near copies were grouped. If the same part or spot recurs, use --group-by'),
    'large_group': (WARNING, 'Groups of near-duplicates so large that the split cannot be balanced'),
    'too_small': (WARNING, 'Classes with many defects too small to learn'),
    'unknown_file': (WARNING, 'XML or JSON files that are empty or in no known label format'),
    'ungrouped': (WARNING, 'Images that --group-by does not match'),
    'repeated_box': (WARNING, 'Boxes that repeat another in the same image; all were kept'),
    'duplicate': (NOTE, 'Images that duplicate another, labels included'),
    'listed_but_missing': (NOTE, 'Lines of split lists that name no image'),
    'put_in_train': (NOTE, 'Images that the source puts in no split; added to train'),
    'taken_as_clean': (NOTE, 'Images without a label file, kept as defect-free'),
    'dropped_class': (NOTE, 'Boxes excluded by --drop'),
    'unused_class': (NOTE, 'Declared classes excluded because they have no box'),
    'mask_file': (NOTE, 'Image files read as masks, with a box per region unless their image has another label file'),
    'crowd_box': (NOTE, 'Crowd regions, kept as ordinary boxes'),
    'turned_boxes': (NOTE, 'Label files made without the EXIF orientation; boxes were rotated with the image'),
    'rescaled_boxes': (NOTE, 'Label files whose boxes were rescaled to the image'),
    'repeated_labels': (NOTE, 'Images with the same boxes in several label files; counted once'),
    'wrong_file_name': (NOTE, 'Label files that give another name for their image; matched by their own name'),
}  # fmt: skip
