import json
from contextlib import closing

import pytest

from benchmarks.line_harness import HOST, MqttReceiver, wait_until
from tests.blobs import SCRATCH
from tests.helpers import ROOT, run_python

DEFECT = SCRATCH, 60, 60, 64, 90


def wait_for_coil(line, name):
    wait_until(lambda: (line.get_json('/state')['coil'] or {}).get('coil') == name)


def start_with_broker(line, broker):
    line.start_line(f"[mqtt]\nhost = '{HOST}'\nport = {broker.port}")
    wait_until(lambda: line.line.outputs[0].is_subscribed)


@pytest.mark.parametrize('status', [302, 503])
def test_webhook_receives_every_event_after_an_outage(line, webhook, monkeypatch, status):
    monkeypatch.setenv('MMDEFECT_WEBHOOK_TOKEN', 'secret')
    webhook.status, text = status, f"[webhook]\nurl = '{webhook.url}'"
    line.start_line(text).change_coil('A')
    line.write_frames(range(3), DEFECT)
    assert line.finish_coils() == dict(A=('review', 300))
    wait_until(lambda: str(status) in (line.get_json('/state')['outputs'][0]['error'] or ''))
    line.start_line(text)
    webhook.status = 200
    wait_until(lambda: webhook.list_events('verdict'))
    assert list(webhook.events) == [x['id'] for x in line.read_events(1)]
    assert [x['sequence'] for x in webhook.list_events()] == list(range(1, 9))
    assert webhook.headers['Authorization'] == 'Bearer secret'
    wait_until(lambda: not line.line.outbox.count_events(0))


def test_dead_broker_does_not_stall_the_inspection(line, broker):
    start_with_broker(line, broker)
    broker.kill_process()
    line.change_coil('A')
    line.write_frames(range(2), DEFECT)
    assert line.finish_coils() == dict(A=('review', 200))
    assert line.get_json('/state')['outputs'][0]['queued'] == len(line.read_events(1))


def test_mqtt_change_needs_a_known_position(line, broker):
    with closing(MqttReceiver(broker)) as receiver:
        receiver.publish_change(retain=True, coil='old')
        start_with_broker(line, broker)
        for index, name in enumerate('ABC'):
            receiver.publish_change(coil=name)
            wait_for_coil(line, name)
            line.write_frames([index])
            if name == 'A':
                receiver.publish_change(coil_id='misspelt')
        line.stop_line()
        receiver.publish_change(coil='D')  # the broker queues it
        line.write_frames([3])
        start_with_broker(line, broker)
        wait_for_coil(line, 'D')
        line.write_frames([4])
        verdicts = {name: verdict for name, (verdict, _) in line.finish_coils().items()}
    assert verdicts == dict(A='review', B='pass', C='review', D='review')
    assert 'invalid' in line.read_reasons(1) and 'late' in line.read_reasons(4)


def test_soak_survives_kills_of_the_line_and_the_broker(mosquitto):
    process = run_python(ROOT / 'benchmarks/line_soak.py', '--coils', 2, '--interval', 0.08)
    assert process.returncode == 0, process.stdout + process.stderr
    result = json.loads(process.stdout)
    assert result['kills'] == dict(line=1, broker=1) and result['equal_to_offline'] == 2
