"""Does a line survive SIGKILL of itself and of its broker?

Two cameras write generated coils, which HTTP and MQTT announce in turn. In the first half of the
coils, the line is killed during every second one. The broker is killed during every fifth. The
cameras never pause for a kill. Every event must reach both receivers in order, and every verdict
must equal that of `inspect` on the same frames. Memory is read during the second half.
"""

import argparse
import itertools
import json
import sys
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from line_harness import (
    HOST,
    Broker,
    LineProcess,
    MqttReceiver,
    WebhookReceiver,
    wait_until,
    write_line_file,
)
from measure import record, temporary_directory
from tqdm import trange

import mmdefect
from mmdefect.inspection.events import read_events
from mmdefect.io.images import write_image
from mmdefect.line import simulation
from mmdefect.line.simulation import CAMERAS, FRAME_COUNT, MM_PER_PIXEL, SCENARIOS

BROKER_DOWNTIME_FRAMES = 4


def announce_coil(
    line: LineProcess, receiver: MqttReceiver, name: str | None, use_mqtt: bool
) -> None:
    change = dict(coil=name, time=datetime.now(UTC).isoformat())
    if not use_mqtt:
        line.request_json('/coil', change)
    while (line.request_json('/state')['coil'] or {}).get('coil') != name:
        receiver.publish_change(**change)  # again, as a killed broker may have lost it
        time.sleep(0.3)


def run_coils(root: Path, args: argparse.Namespace, stack: ExitStack) -> dict:
    generator, counter = np.random.default_rng(args.seed), itertools.count()
    stack.callback((broker := Broker(root)).kill_process)
    mqtt = stack.enter_context(closing(MqttReceiver(broker)))
    webhook = stack.enter_context(closing(WebhookReceiver()))
    (root / 'rules.toml').write_text(simulation.RULES)
    text = (
        f"model = 'steel_neu'\nrules = 'rules.toml'\nmm_per_pixel = {MM_PER_PIXEL}\n"
        'read_timeout = 300\nmax_delay = 300\nmax_gigabytes = 0.03\n'
        f"[mqtt]\nhost = '{HOST}'\nport = {broker.port}\n[webhook]\nurl = '{webhook.url}'"
    )
    stack.callback((line := LineProcess(write_line_file(root, text))).kill_process)
    kill_counts, megabytes = dict(line=0, broker=0), []
    for index in trange(args.coils, disable=None):
        announce_coil(line, mqtt, f'C{index}', use_mqtt=index % 2 == 1)
        scenario = SCENARIOS[(index + index // 4 + 1) % len(SCENARIOS)]
        frames = {x: simulation.create_frames(scenario, x, index) for x in CAMERAS}
        line_kill, broker_kill = generator.integers(FRAME_COUNT - BROKER_DOWNTIME_FRAMES, size=2)
        for position in range(FRAME_COUNT):
            name = f'{next(counter):06d}.png'
            for camera in CAMERAS:
                (reference := root / f'offline/C{index}/{camera}').mkdir(
                    parents=True, exist_ok=True
                )
                if (frame := frames[camera][position]) is not None:
                    write_image(root / camera / name, frame)
                    write_image(reference / name, frame)
            time.sleep(generator.uniform(0.5, 1.5) * args.interval)
            if position == line_kill and index % 2 == 0 and index < args.coils / 2:
                line.kill_process()
                line.start_process()
                kill_counts['line'] += 1
            if index % 5 == 1 and position == broker_kill:
                broker.kill_process()
                kill_counts['broker'] += 1
            elif index % 5 == 1 and position == broker_kill + BROKER_DOWNTIME_FRAMES:
                broker.start_process()
        if index > args.coils / 2:
            megabytes.append(line.read_megabytes())
    announce_coil(line, mqtt, None, use_mqtt=False)
    for receiver in (mqtt, webhook):
        wait_until(lambda x=receiver: len(x.list_events('verdict')) >= args.coils, 300)
    directories = sorted((root / 'records/coils').iterdir())
    expected = [event['id'] for x in directories for event, _ in read_events(x)]
    return dict(
        coils=args.coils,
        kills=kill_counts,
        events=len(expected),
        receivers={
            name: dict(
                lost=len(set(expected) - x.events.keys()),
                in_order=list(x.events) == expected,
                repeats=x.repeat_count,
            )
            for name, x in dict(mqtt=mqtt, webhook=webhook).items()
        },
        megabytes=megabytes,
        verdicts=mqtt.list_events('verdict'),
    )


def equals_offline(root: Path, verdict: dict) -> bool:
    """Compare all of `verdict.json` except the speed, and every defect."""
    directory = root / 'offline' / verdict['coil']
    result = mmdefect.inspect(
        {camera: directory / camera for camera in CAMERAS},
        directory / 'report',
        model='steel_neu',
        rules=root / 'rules.toml',
        mm_per_pixel=MM_PER_PIXEL,
    )
    (line_directory,) = root.glob(f'records/coils/*-{verdict["coil"]}')
    actual, expected = (
        [x for x in (path / 'defects.csv').read_text('utf-8').splitlines() if '"defect"' in x]
        for path in (line_directory, result.output_directory)
    )
    summary = dict(result.summary, length_per_minute=verdict['length_per_minute'])
    return summary.items() <= verdict.items() and actual == expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--coils', type=int, default=50, help='only 50 writes the result file')
    parser.add_argument('--interval', type=float, default=0.1, help='seconds between frames')
    parser.add_argument('--seed', type=int, default=0)
    args = parser.parse_args()
    with temporary_directory() as root:
        with ExitStack() as stack:
            result = run_coils(root, args, stack)
        verdicts = result.pop('verdicts')
        result['equal_to_offline'] = sum(equals_offline(root, x) for x in verdicts)
    names = [x['verdict'] for x in verdicts]
    result['verdicts'] = {name: names.count(name) for name in sorted(set(names))}
    if args.coils == parser.get_default('coils'):
        record('line_soak', result)
    else:
        print(json.dumps(result))
    is_in_order = all(x['in_order'] for x in result['receivers'].values())
    sys.exit(not (is_in_order and result['equal_to_offline'] == args.coils))


if __name__ == '__main__':
    main()
