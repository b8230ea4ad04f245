"""Run a line: one thread each for the intake, the inspection, HTTP, and every stream and output."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from mmdefect.inspection.settings import InspectionSettings
from mmdefect.line.app import create_app
from mmdefect.line.config import read_line_config
from mmdefect.line.database import DATABASE_FILE, LineDatabase
from mmdefect.line.delivery import Output
from mmdefect.line.directory_source import DirectorySource
from mmdefect.line.intake import Intake
from mmdefect.line.journal import COIL_DIRECTORY, Journal
from mmdefect.line.mqtt import MqttOutput
from mmdefect.line.outbox import Outbox
from mmdefect.line.retention import enforce_budget
from mmdefect.line.sources import FrameSource
from mmdefect.line.status import LineStatus
from mmdefect.line.stream_source import INTERRUPTED, StreamSource
from mmdefect.line.webhook import WebhookOutput
from mmdefect.line.worker import Worker
from mmdefect.service.access import create_listener, format_url, read_token
from mmdefect.service.http_server import create_http_server
from mmdefect.utils.errors import RunError
from mmdefect.utils.files import check_output_directory, lock_directory

CLEANUP_INTERVAL_SECONDS = 2.0
FLUSH_SECONDS = 2.0  # on stopping, for the events that are still queued

logger = logging.getLogger(__name__)


class Line:
    """The line that `line_file` describes. It runs within a `with` block."""

    def __init__(self, line_file: str | Path) -> None:
        self.config = config = read_line_config(Path(line_file))
        self.token = read_token(config.http.host)
        for camera in config.cameras.values():
            check_output_directory(
                config.output_directory,
                'line record',
                (DATABASE_FILE, COIL_DIRECTORY),
                overwrite=True,
                source=camera.directory,
                is_shared=True,
            )
        self.settings = InspectionSettings.create(**config.get_inspection_options())
        self.stop, self.stop_outputs = threading.Event(), threading.Event()
        self.error: BaseException | None = None

    def __enter__(self) -> Self:
        with ExitStack() as self._resources:
            try:
                self._start_threads()
            except sqlite3.Error as error:
                raise self._describe_database_error(error) from error
            self._resources = self._resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()
        if isinstance(self.error, sqlite3.Error):
            raise self._describe_database_error(self.error) from self.error
        if self.error:
            raise self.error

    def _describe_database_error(self, error: sqlite3.Error) -> RunError:
        directory = self.config.output_directory
        return RunError(f'Cannot write to {directory}: {error}. A restart continues from here.')

    def _start_threads(self) -> None:
        config, resources, directory = self.config, self._resources, self.config.output_directory
        resources.enter_context(lock_directory(directory))
        listener = resources.enter_context(create_listener(config.http.host, config.http.port))
        database = resources.enter_context(closing(LineDatabase(directory)))
        self.journal, self.outbox = Journal(database, directory), Outbox(database)
        detector = self.settings.detector  # compile the network before the first frame
        list(detector.infer_tiles([np.zeros((*detector.framing.input_size[::-1], 3), np.uint8)]))
        self.intake = intake = self._create_intake()
        self.worker = Worker(config, self.settings, self.journal, self.outbox)
        self.outputs: list[Output] = []
        if config.mqtt:
            self.outputs.append(MqttOutput(self.outbox, config.mqtt, intake))
        if config.webhook:
            self.outputs.append(WebhookOutput(self.outbox, config.webhook))
        app = create_app(LineStatus(intake, self.worker, self.outputs), self.token)
        server = create_http_server(app, timeout_graceful_shutdown=2)

        # The threads stop in the reverse order.
        for output in self.outputs:
            self._start_thread(partial(output.run_loop, self.stop_outputs), self.stop_outputs.set)
        resources.callback(self._flush_outputs)
        for source in intake.sources.values():
            if isinstance(source, StreamSource):  # not joined: a read blocks until its timeout
                self._start_thread(partial(source.read_stream, self.stop))
        self._start_thread(
            partial(self.worker.run_loop, self.stop, intake.has_entries), self.stop.set
        )
        self._start_thread(partial(intake.run_loop, self.stop), self.stop.set)
        self._start_thread(self._run_cleanup, self.stop.set)
        self._start_thread(
            partial(server.run, [listener]), partial(setattr, server, 'should_exit', True)
        )
        self.url = format_url(listener)
        logger.info(f'Running at {self.url} ({detector.description})')

    def _create_intake(self) -> Intake:
        config, journal = self.config, self.journal
        unsealed = [coil for coil in journal.read_unfinished_coils() if not coil.is_sealed]
        sources: dict[str, FrameSource] = {}
        for name, camera in config.cameras.items():
            if camera.directory:
                arguments = journal.database, name, camera.directory, camera.delete_frames
                sources[name] = DirectorySource(*arguments)
            elif camera.stream:
                white_level = self.settings.detector.white_level
                sources[name] = StreamSource(
                    name, camera.stream, config.read_timeout, white_level, bool(unsealed)
                )
                for coil in unsealed:  # unlike a directory, a stream keeps nothing of a downtime
                    journal.add_entry(coil, name, 'gap', *INTERRUPTED)
        return Intake(journal, sources, config.read_timeout)

    def _start_thread(self, function: Callable, stop_thread: Callable | None = None) -> None:
        """A failure on any thread stops the line, so that nothing fails silently."""

        def run_function() -> None:
            try:
                function()
            except BaseException as error:
                self.error = self.error or error
                self.stop.set()

        thread = threading.Thread(target=run_function, daemon=True)
        thread.start()
        if stop_thread:
            self._resources.callback(thread.join)
            self._resources.callback(stop_thread)

    def _run_cleanup(self) -> None:
        while True:
            progress = self.worker.progress.copy()
            inspected = {name: (x.coil_number, x.entry_count) for name, x in progress.items()}
            enforce_budget(self.journal, self.config.max_gigabytes * 1e9, inspected)
            self.outbox.delete_delivered_events([output.name for output in self.outputs])
            if self.stop.wait(CLEANUP_INTERVAL_SECONDS):
                return

    def _flush_outputs(self) -> None:
        deadline = time.monotonic() + FLUSH_SECONDS
        while time.monotonic() < deadline and any(
            not x.error and self.outbox.count_events(x.position) for x in self.outputs
        ):
            time.sleep(0.02)

    def wait_until_stopped(self) -> None:
        while not self.stop.wait(0.5):  # on Windows, Ctrl-C cannot interrupt a wait
            pass


def run_line(line_file: str | Path) -> None:
    """Inspect coil after coil, as `line_file` describes, until Ctrl-C. A restart continues.

    Example:
        >>> import mmdefect
        >>> mmdefect.run_line('line.toml')  # doctest: +SKIP
    """
    with Line(line_file) as line:
        line.wait_until_stopped()
