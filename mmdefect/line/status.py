"""Describe a running line in JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from mmdefect.inspection.result import PAGE_FILE, get_units, get_units_per_pixel
from mmdefect.line.delivery import Output
from mmdefect.line.intake import Intake
from mmdefect.line.journal import Coil, format_time
from mmdefect.line.worker import CameraProgress, Worker

BEHIND_SECONDS = 2  # a longer delay is shown as a camera's state


@dataclass(frozen=True)
class LineStatus:
    intake: Intake
    worker: Worker
    outputs: Sequence[Output]

    def describe_coil(self, coil: Coil) -> dict:
        summary = json.loads(coil.summary or 'null')
        page = self.intake.journal.get_coil_directory(coil) / PAGE_FILE
        return dict(
            number=coil.number,
            coil=coil.display_name,
            started=format_time(coil.started),
            ended=format_time(coil.ended),
            verdict=summary and summary['verdict'],
            summary=summary,
            has_report=bool(summary) and page.exists(),
        )

    def describe_line(self) -> dict:
        settings, coil = self.worker.settings, self.intake.journal.read_open_coil()
        return dict(
            units=get_units(settings.scale),
            classes=settings.detector.classes,
            model=settings.model._asdict(),
            coil=self.describe_coil(coil) if coil else None,
            cameras=[self._describe_camera(name, coil) for name in self.intake.sources],
            outputs=[
                dict(name=x.name, queued=x.outbox.count_events(x.position), error=x.error)
                for x in self.outputs
            ],
        )

    def _describe_camera(self, name: str, coil: Coil | None) -> dict:
        journal, progress = self.intake.journal, self.worker.progress[name]
        condition, delay = 'entry_index >= ? order by entry_index limit 1', 0.0
        for unfinished in journal.read_unfinished_coils():
            start = progress.entry_count * (unfinished.number == progress.coil_number)
            if waiting := journal.read_entries(unfinished, name, condition, start):
                delay = self.worker.get_delay(waiting[0])
                break
        if not coil or coil.number != progress.coil_number:
            progress = CameraProgress(width=progress.width)
        last = journal.read_last_entry(coil, name) if coil else None
        error = self.intake.sources[name].error
        if last and last.kind == 'timeout':
            state, reason = 'silent', error or last.text
        elif reason := error or progress.fault or '':
            state = 'fault'
        else:
            state = 'behind' if delay > BEHIND_SECONDS else 'running' if coil else 'idle'
        across, along = get_units_per_pixel(self.worker.settings.scale)
        return dict(
            name=name,
            state=state,
            reason=reason or None,
            length=progress.row_count * along,
            width=progress.width * across,
            delay_seconds=round(delay, 2),
            frame=journal.database.read_state(f'latest frame {name}'),
        )
