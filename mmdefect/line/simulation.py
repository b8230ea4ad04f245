"""Simulate two cameras that write generated frames, and a controller that changes coils."""

import itertools
import logging
import time
from pathlib import Path

import cv2
import numpy as np

from mmdefect.io.images import write_image
from mmdefect.line.intake import CoilChange
from mmdefect.line.runner import Line
from mmdefect.utils import pretrained
from mmdefect.utils.files import check_output_directory

CAMERAS = ('top', 'bottom')
SCENARIOS = ('sound', 'scratch', 'roll marks', 'lost frame')
FRAME_COUNT, FRAME_HEIGHT, WIDTH = 16, 200, 400
FRAME_INTERVAL_SECONDS = 0.3
ROLL_PERIOD = 314  # rows: a roll of 200 mm
MM_PER_PIXEL = 2
LINE_FILE = f"""model = '{pretrained.NAME}'
rules = 'rules.toml'
mm_per_pixel = {MM_PER_PIXEL}
output_directory = 'records'
max_gigabytes = 0.5

[cameras.top]
directory = 'top'
delete_frames = true

[cameras.bottom]
directory = 'bottom'
delete_frames = true

[http]
port = {{port}}
"""
RULES = """[[rule]]
verdict = 'reject'
min_length_mm = 600

[[rule]]
verdict = 'review'
more_than = 3
per_metres = 5
"""

logger = logging.getLogger(__name__)


def create_frames(scenario: str, camera: str, seed: int) -> list[np.ndarray | None]:
    """Return one camera's frames of a coil, with None for a lost one."""
    generator = np.random.default_rng([seed, CAMERAS.index(camera)])
    strip = generator.normal(70, 2, (FRAME_COUNT * FRAME_HEIGHT, WIDTH)).astype(np.uint8)
    if (scenario, camera) == ('scratch', 'top'):
        cv2.rectangle(strip, (96, 600), (100, 1199), 250, cv2.FILLED)
    elif (scenario, camera) == ('roll marks', 'bottom'):
        for top in range(60, len(strip) - 100, ROLL_PERIOD):
            cv2.rectangle(strip, (298, top), (302, top + 90), 250, cv2.FILLED)
    frames: list[np.ndarray | None] = list(np.split(strip, FRAME_COUNT))
    if (scenario, camera) == ('lost frame', 'bottom'):
        frames[FRAME_COUNT // 2] = None
    return frames


def write_line_files(directory: Path, port: int) -> Path:
    check_output_directory(directory)
    for camera in CAMERAS:
        (directory / camera).mkdir(parents=True)
    (directory / 'rules.toml').write_text(RULES, encoding='utf-8')
    (directory / 'line.toml').write_text(LINE_FILE.format(port=port), encoding='utf-8')
    return directory / 'line.toml'


def simulate_line(directory: str | Path, coil_count: int | None = None, port: int = 8000) -> None:
    """Create a line in the new `directory`, and run `coil_count` coils, or until Ctrl-C."""
    directory, counter = Path(directory), itertools.count()
    length = FRAME_COUNT * FRAME_HEIGHT * MM_PER_PIXEL / 1000
    with Line(write_line_files(directory, port)) as line:
        scenarios = itertools.islice(itertools.cycle(SCENARIOS), coil_count)
        for number, scenario in enumerate(scenarios, 1):
            logger.info(f'Simulating coil C{number}: {scenario}')
            line.intake.change_coil(CoilChange(coil=f'C{number}', min_length=length))
            for frames in zip(*(create_frames(scenario, x, number) for x in CAMERAS), strict=True):
                name = f'{next(counter):08d}.png'
                for camera, frame in zip(CAMERAS, frames, strict=True):
                    if frame is not None:
                        write_image(directory / camera / name, frame)
                if line.stop.wait(FRAME_INTERVAL_SECONDS):
                    return
        line.intake.change_coil(CoilChange(coil=None))
        while line.journal.read_unfinished_coils() and not line.stop.is_set():
            time.sleep(0.1)
    logger.info(f'Reports: {line.config.output_directory / "coils"}')
