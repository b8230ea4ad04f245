import io
import socket
from fractions import Fraction

import av
import pytest

from benchmarks.line_harness import HOST, wait_until
from mmdefect.io.video import read_live_frames
from mmdefect.line import stream_source
from tests.blobs import SCRATCH


def encode_stream(frames):
    """Return a lossless stream of `frames` by their index."""
    data = io.BytesIO()
    with av.open(data, 'w', 'nut') as container:
        stream = container.add_stream('ffv1', 10, width=128, height=100, pix_fmt='gray')
        stream.codec_context.gop_size = 1
        for index, pixels in frames.items():
            frame = av.VideoFrame.from_ndarray(pixels, 'gray')
            frame.pts, frame.time_base = index, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return data.getvalue()


@pytest.mark.parametrize('lost', [(), (1,), (7, 8), (20,)])
def test_timestamps_reveal_lost_frames(line, lost):
    data = encode_stream({x: line.create_frame() for x in range(24) if x not in lost})
    with av.open(io.BytesIO(data)) as container:
        contents = list(read_live_frames(container))
    assert len(contents) == 24 and sum(isinstance(x, str) for x in contents) == len(lost)


def test_interrupted_stream_holds_its_coil_only(line, monkeypatch):
    def send_stream(*patches):
        connection = server.accept()[0]
        connection.sendall(encode_stream({x: line.create_frame(*patches) for x in range(30)}))
        return connection

    monkeypatch.setattr(stream_source, 'RECONNECT_SECONDS', 0.05)
    with socket.create_server((HOST, 0)) as server:
        server.settimeout(60)
        url = f'tcp://{HOST}:{server.getsockname()[1]}'
        line.start_line(f"read_timeout = 60\n[cameras.top]\nstream = '{url}'", []).change_coil('A')
        with send_stream():
            line.wait_for_length(3000)
            line.change_coil('B')
        with send_stream((SCRATCH, 60, 30, 64, 70)):
            wait_until(lambda: line.read_events(2))
            line.wait_for_length(3000)
            assert line.finish_coils() == dict(A=('pass', 3000), B=('review', 3000))
            line.line.stop.set()
    assert 'interrupted' in line.read_reasons(2) and len(line.read_events(2, 'defect')) == 30
