"""Inspect one coil with all its cameras, and give them one length and one verdict."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from mmdefect.inspection.camera_inspector import CameraInspector
from mmdefect.inspection.coverage import compare_widths, find_missing_end, find_narrow_rows
from mmdefect.inspection.events import EventListener, EventLog
from mmdefect.inspection.report import write_report
from mmdefect.inspection.result import (
    VERDICT_FILE,
    CameraSummary,
    InspectionResult,
    UninspectedSegment,
    write_defect_table,
)
from mmdefect.inspection.rules import DEFAULT_CAMERA
from mmdefect.inspection.settings import InspectionSettings
from mmdefect.inspection.store import FrameRecord, InspectionStore, to_detections
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import write_json


def get_store_path(directory: Path, camera: str) -> Path:
    suffix = '' if camera == DEFAULT_CAMERA else f'.{camera}'
    return directory / f'inspection{suffix}.sqlite'


def list_store_paths(directory: Path) -> list[Path]:
    return [*directory.glob('inspection.sqlite'), *sorted(directory.glob('inspection.*.sqlite'))]


class CoilInspector:
    """Opens or resumes one record per camera in `directory`. Call `open_events` next.

    Args:
        sources: Each camera's input, which a resumed inspection must match.
        paths: Each camera's current files, which are compared with its record.
        name: The coil's name, which a resumed inspection must match if it has one.
    """

    def __init__(
        self,
        directory: Path,
        settings: InspectionSettings,
        sources: Mapping[str, str],
        paths: Mapping[str, Sequence[Path]],
        name: str | None = None,
    ) -> None:
        self.directory, self.settings, self.sources = directory, settings, sources
        expected = [get_store_path(directory, camera) for camera in sources]
        for path in set(list_store_paths(directory)).difference(expected):
            with closing(InspectionStore(path, {})) as store:
                if store.strip:
                    raise InputError(
                        f'{path} is the record of a camera that is not among the inputs. Repeat '
                        'its command to resume it, or choose another `output_directory`.'
                    )
        self.cameras: dict[str, CameraInspector] = {}
        stored = settings.get_stored_settings() | (dict(coil=name) if name else {})
        with ExitStack() as stack:
            for (camera, source), path in zip(sources.items(), expected, strict=True):
                store = InspectionStore(path, dict(stored, input=source))
                stack.callback(store.close)
                self.cameras[camera] = CameraInspector(
                    settings.detector, store, paths.get(camera, ()), settings.camera_checks
                )
            self._resources = stack.pop_all()

    @property
    def stored_name(self) -> str | None:
        names = (camera.store.settings.get('coil') for camera in self.cameras.values())
        return next(filter(None, names), None)

    @property
    def row_count(self) -> int:
        return max(camera.row_count for camera in self.cameras.values())

    def open_events(self, name: str, key: str = '', listener: EventListener | None = None) -> None:
        """Start or resume the coil's `EventLog`, which each commit then extends."""
        key = key or ' '.join(sorted(self.sources.values()))
        self.events = EventLog(self.directory, name, key, self.settings, self.cameras, listener)
        self._resources.callback(self.events.close)
        for camera_name, camera in self.cameras.items():
            camera.on_save = partial(self.events.publish_events, camera_name)

    def finish_coil(
        self, min_rows: int = 0, min_width: int = 0, end_errors: Mapping[str, str] | None = None
    ) -> InspectionResult:
        """End every camera's strip. `end_errors` says why a camera's frames may be incomplete."""
        settings, cameras = self.settings, self.cameras
        segments = [
            UninspectedSegment(*record, name)
            for name, camera in cameras.items()
            for record in camera.finish_strip()
        ]
        segments += self._find_unseen_parts(min_rows, min_width, end_errors or {})
        defects = [
            (name, record)
            for name, camera in cameras.items()
            for record in filter(settings.is_defect, camera.store.read_defects())
        ]
        self._defects = sorted(defects, key=lambda x: (x[1].box[1], x[1].box[0]))
        records = [record for _, record in self._defects]
        summaries = [
            CameraSummary(x, y.store.read_width(), y.row_count) for x, y in cameras.items()
        ]
        size = max(x.width for x in summaries), self.row_count
        inspected_row_count = max(
            sum(x.height for x in camera.store.read_frames() if not x.error)
            for camera in cameras.values()
        )
        busy_seconds = sum(camera.sequence.busy_seconds for camera in cameras.values())
        return InspectionResult(
            output_directory=self.directory,
            defects=replace(to_detections(records, settings.detector.classes), size=size),
            uninspected=sorted(segments, key=lambda segment: segment.top),
            rules=settings.rules,
            scale=settings.scale,
            rows_per_second=inspected_row_count / busy_seconds if busy_seconds else 0,
            camera_checks=settings.camera_checks,
            coil=self.events.coil,
            model=settings.model,
            cameras=summaries,
            defect_cameras=[name for name, _ in self._defects],
            defect_frames=[record.frame for record in records],
        )

    def _find_unseen_parts(
        self, min_rows: int, min_width: int, end_errors: Mapping[str, str]
    ) -> Iterator[UninspectedSegment]:
        edges = {name: camera.store.read_edges() for name, camera in self.cameras.items()}
        limits = dict.fromkeys(edges, (min_width, 'the strip in view is below the minimum width'))
        for name, other, width in compare_widths(edges):
            if width > min_width:
                limits[name] = width, f'partly lit: camera {other} sees a wider strip'
        for name, camera in self.cameras.items():
            source, end = self.sources[name], camera.row_count
            records = find_narrow_rows(source, edges[name], *limits[name])
            if missing := find_missing_end(source, end, self.row_count, min_rows):
                records.append(missing)
            elif name in end_errors:
                records.append(FrameRecord(source, None, None, end, 0, end_errors[name]))
            yield from (UninspectedSegment(*record, name) for record in records)

    def write_outputs(self, result: InspectionResult) -> None:
        """Write the files of the `finish_coil` result. The verdict comes last."""

        def read_thumbnail(index: int) -> str:
            camera, record = self._defects[index]
            return self.cameras[camera].store.read_thumbnail(record.row_id)

        write_defect_table(result)
        write_report(result, read_thumbnail)
        write_json(self.directory / VERDICT_FILE, result.summary, indent=2)
        self.events.publish_verdict(result)

    def close(self) -> None:
        self._resources.close()
