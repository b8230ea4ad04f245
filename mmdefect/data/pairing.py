"""Match label files, and lines of split lists, to images."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from mmdefect.data.records import AuditFindings, ImageAnnotations
from mmdefect.data.split_names import parse_split_name
from mmdefect.io.directories import normalize_name
from mmdefect.io.images import IMAGE_SUFFIXES
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import format_count, format_list

# Label Studio prefixes an uploaded file's name with 8 hexadecimal digits. A date is no such prefix.
UPLOAD_PREFIX = re.compile(r'(?!20[0-3]\d[01]\d[0-3]\d)[0-9a-f]{8}(-|__)(?P<name>.+)')


def parse_declared_path(text: str) -> PurePosixPath:
    """Normalize a path that may come from another operating system."""
    return PurePosixPath(normalize_name(text.strip().strip('"').replace('\\', '/')))


def _strip_image_suffix(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix in IMAGE_SUFFIXES else name


def _get_upload_stem(stem: str) -> str:
    """Label Studio replaces spaces with underscores, and drops other punctuation."""
    return re.sub(r'[^-\w.]', '', normalize_name(stem).strip().replace(' ', '_'))


def _normalize_directory_names(names: Iterable[str]) -> list[str]:
    return [parse_split_name(name) or normalize_name(name) for name in names if name]


class ImageIndex:
    """An index of the source images by stem."""

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root = root
        self.paths = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
        self.by_stem: dict[str, list[tuple[Path, set[str]]]] = defaultdict(list)
        self.by_upload_stem: dict[str, list[tuple[Path, set[str]]]] = defaultdict(list)
        self.by_directory: dict[tuple, list[tuple[Path, set[str]]]] = defaultdict(list)
        self.directories: set[str] = set()  # the name of every ancestor of an image
        for path in self.paths:
            directories = set(self.get_directory_keys(path))
            self.by_stem[normalize_name(path.stem)].append((path, directories))
            self.by_upload_stem[_get_upload_stem(path.stem)].append((path, directories))
            for key in directories:
                self.by_directory[key, normalize_name(path.stem)].append((path, directories))
            self.directories |= directories
        self.has_name_collisions = any(
            len({path.parent for path, _ in entries}) > 1 for entries in self.by_stem.values()
        )

    def get_directory_keys(self, path: Path) -> list[str]:
        """Return the normalized directory names between the root and `path`."""
        relative = path.relative_to(self.root).parts[:-1] if path.is_relative_to(self.root) else ()
        return _normalize_directory_names(relative)

    def has_image(self, name: str) -> bool:
        return bool(self._get_candidates(name))

    def _get_candidates(self, name: str) -> list[tuple[Path, set[str]]]:
        for form in map(normalize_name, (name, unquote(name))):  # Label Studio percent-encodes
            if candidates := self.by_stem.get(_strip_image_suffix(form)) or self.by_stem.get(form):
                return candidates
        if match := UPLOAD_PREFIX.fullmatch(form):
            return self.by_upload_stem.get(_get_upload_stem(_strip_image_suffix(match['name'])), [])
        return []

    def find_image(
        self, name: str, referrer: Path, declared_path: str = '', split: str = ''
    ) -> Path | None:
        """Return the image `name`, with any suffix; the nearest to `referrer` if there are several.

        Args:
            referrer: The file that names the image.
            declared_path: The path that this file gives for it.
            split: The split that this file belongs to.
        """
        name, hint = normalize_name(name), parse_declared_path(declared_path)
        candidates = self._get_candidates(name)
        if len(candidates) < 2:
            return candidates[0][0] if candidates else None
        context = {*self.get_directory_keys(referrer), split or parse_split_name(referrer.stem)}
        hinted = set(_normalize_directory_names(hint.parent.parts))

        def get_proximity(candidate: tuple[Path, set[str]]) -> tuple:
            path, directories = candidate
            return (
                len(directories & context),
                len(directories & hinted),
                path.parent == referrer.parent,
                normalize_name(path.name) in (name, hint.name),
                path.stem == referrer.stem,
            )

        # Images under all of these directories score highest, which spares a search of the others.
        stem = normalize_name(candidates[0][0].stem)
        keys = {key for key in context | hinted if (key, stem) in self.by_directory}
        fewest = min((self.by_directory[key, stem] for key in keys), key=len, default=[])
        candidates = [x for x in fewest if x[1] >= keys] or candidates
        best = max(map(get_proximity, candidates))
        tied = [candidate[0] for candidate in candidates if get_proximity(candidate) == best]
        if len(tied) > 1:
            raise InputError(
                f'{referrer}: "{name}" could be {format_list(tied)}. '
                'Rename one of them, or exclude it with `ignore`.'
            )
        return tied[0]


def match_annotations(
    all_annotations: Sequence[ImageAnnotations], index: ImageIndex, findings: AuditFindings
) -> dict[Path, list[ImageAnnotations]]:
    """Group annotations by image. A file's name takes precedence over the name declared in it."""
    paired: dict[Path, list[ImageAnnotations]] = defaultdict(list)
    unmatched = []
    for entry in all_annotations:
        declared = entry.image_name or ''
        declared_name = parse_declared_path(declared).name
        name = entry.file.stem if entry.is_sidecar else declared_name
        if image := index.find_image(
            name, entry.file, declared, parse_split_name(entry.split_hint)
        ):
            paired[image].append(entry)
            if entry.is_sidecar and declared and declared_name != normalize_name(image.name):
                findings.add('wrong_file_name', f'{entry.file} names "{declared}"')
        else:
            unmatched.append(entry)
    for image, entries in paired.items():
        paired[image], collisions = _separate_name_collisions(image, entries, index)
        unmatched += collisions

    matched_images = {image for image, entries in paired.items() if entries}
    for entry in unmatched:
        declared, image = entry.image_name or '', None
        if entry.is_sidecar and declared and not index.has_image(entry.file.stem):
            image = index.find_image(parse_declared_path(declared).name, entry.file, declared)
        # A stale name must not add these boxes to an image that has its own label file.
        if image and (image not in matched_images or _is_named_after(entry.file, image)):
            paired[image].append(entry)
        else:
            box_count = format_count(len(entry.boxes), 'box')
            detail = '' if entry.is_sidecar else f' for "{declared}"'
            findings.add('missing_image', f'{entry.file}: {box_count}{detail}')
    return {image: paired[image] for image in index.paths if paired.get(image)}


def _separate_name_collisions(
    image: Path, entries: Sequence[ImageAnnotations], index: ImageIndex
) -> tuple[list[ImageAnnotations], list[ImageAnnotations]]:
    """Separate this image's annotations from those of a same-named image in another batch."""
    image_keys = set(index.get_directory_keys(image))

    def get_keys(entry: ImageAnnotations) -> list[str]:
        declared = parse_declared_path('' if entry.is_sidecar else entry.image_name or '')
        parts = [*declared.parent.parts, parse_split_name(entry.split_hint)]
        return index.get_directory_keys(entry.file) + _normalize_directory_names(parts)

    def is_in_another_batch(entry: ImageAnnotations) -> bool:
        return bool((set(get_keys(entry)) - image_keys) & index.directories)

    def has_nearer_entry(entry: ImageAnnotations) -> bool:
        """For an image in `coil2`, `labels/coil2/1.xml` is nearer than `labels/coil1/1.xml`."""
        return any(
            (other.file.suffix, len(get_keys(other))) == (entry.file.suffix, len(get_keys(entry)))
            and len(image_keys & set(get_keys(other))) > len(image_keys & set(get_keys(entry)))
            for other in entries
        )

    # If every name is unique, an image in an unexpected directory was only moved.
    is_moved = not index.has_name_collisions and all(map(is_in_another_batch, entries))
    matches: list[ImageAnnotations] = []
    collisions: list[ImageAnnotations] = []
    for entry in entries:
        is_foreign = has_nearer_entry(entry) or (is_in_another_batch(entry) and not is_moved)
        (collisions if is_foreign else matches).append(entry)
    return matches, collisions


def _is_named_after(label_file: Path, image: Path) -> bool:
    """For `a.jpg`, accept `a_scratches.xml` and `a - Copy.xml`, but not `a1.xml`."""
    label, stem = normalize_name(label_file.stem), normalize_name(image.stem)
    return label.startswith(stem) and not label[len(stem) :][:1].isalnum()
