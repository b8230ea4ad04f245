"""How long after its frame does an alarm reach an MQTT subscriber?

Two cameras write PNG frames at a fixed rate. In each coil, one frame has a
scratch, which violates the default rule. The time starts when that frame's file is closed.
"""

import argparse
import time
from contextlib import ExitStack, closing

import cv2
import numpy as np
from line_harness import HOST, Broker, LineProcess, MqttReceiver, wait_until, write_line_file
from measure import record, temporary_directory
from tqdm import trange

FRAME_COUNT = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--coils', type=int, default=12)
    parser.add_argument('--interval', type=float, default=1.2, help='seconds between frames')
    parser.add_argument('--shape', type=int, nargs=2, default=(1000, 2048), help='rows, columns')
    args = parser.parse_args()
    generator, written = np.random.default_rng(0), {}
    with temporary_directory() as root, ExitStack() as stack:
        stack.callback((broker := Broker(root)).kill_process)
        receiver = stack.enter_context(closing(MqttReceiver(broker)))
        text = f"model = 'steel_neu'\n[mqtt]\nhost = '{HOST}'\nport = {broker.port}"
        stack.callback((line := LineProcess(write_line_file(root, text))).kill_process)
        for index in trange(args.coils * FRAME_COUNT, disable=None):
            start_time, coil = time.monotonic(), f'C{index // FRAME_COUNT}'
            line.request_json('/coil', dict(coil=coil))
            for camera in ('top', 'bottom'):
                frame = generator.integers(67, 74, args.shape, np.uint8)
                has_scratch = camera == 'bottom' and index % FRAME_COUNT == 1
                if has_scratch:
                    top, left = generator.integers(np.subtract(args.shape, 160))
                    frame[top : top + 160, left + 20 : left + 25] = 190
                cv2.imwrite(root / camera / f'{index:06d}.png', frame)
                if has_scratch:
                    written[coil] = time.time()
            time.sleep(max(start_time + args.interval - time.monotonic(), 0))
        line.request_json('/coil', dict(coil=None))
        wait_until(lambda: len(receiver.list_events('verdict')) == args.coils)
    alarms = {x['coil']: x for x in receiver.list_events('alarm') if x.get('label')}
    seconds = sorted(round(alarms[coil]['received'] - x, 2) for coil, x in written.items())
    record('line_latency', dict(shape=args.shape, interval=args.interval, seconds=seconds))


if __name__ == '__main__':
    main()
