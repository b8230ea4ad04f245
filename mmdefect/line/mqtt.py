"""Publish events to an MQTT broker, and receive coil changes from it."""

import logging
import math
import os
import ssl
import threading
import time
from collections import deque
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from mmdefect.line.config import MqttConfig
from mmdefect.line.delivery import BATCH_SIZE, POLL_INTERVAL_SECONDS, TIMEOUT_SECONDS, Output
from mmdefect.line.intake import Intake, parse_coil_change
from mmdefect.line.outbox import Outbox
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error

PASSWORD_VARIABLE = 'MMDEFECT_MQTT_PASSWORD'
KEEPALIVE_SECONDS = 10
# A broker acknowledges an event before it stores or forwards it, and loses it in a crash. So the
# events of this long before a lost connection are sent again.
REPLAY_SECONDS = 30

logger = logging.getLogger(__name__)


class MqttOutput(Output):
    """Each connection has a new client, so that the outbox is the only queue and sets the order.

    The network loop runs on this output's thread, and so do the callbacks.
    """

    name = 'mqtt'

    def __init__(self, outbox: Outbox, config: MqttConfig, intake: Intake) -> None:
        super().__init__(outbox)
        self.config, self.intake, self.tls_context = config, intake, None
        self.is_subscribed, self.disconnected_at = False, 0.0
        if config.tls or config.ca_file:
            try:
                self.tls_context = ssl.create_default_context(cafile=config.ca_file)
            except OSError as error:
                raise InputError(
                    f'Cannot read {config.ca_file}: {describe_error(error)}'
                ) from error

    def _connect(self) -> Client:
        config, client_id = self.config, f'mmdefect{self.outbox.database.line_id[:15]}'
        client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        client.on_connect, client.on_subscribe = self._handle_connect, self._handle_subscribe
        client.on_message = self._handle_message
        client.will_set(f'{config.topic}/status', 'offline', qos=1, retain=True)
        if config.username:
            client.username_pw_set(config.username, os.environ.get(PASSWORD_VARIABLE))
        if self.tls_context:
            client.tls_set_context(self.tls_context)
        default_port = 8883 if self.tls_context else 1883
        client.connect(config.host, config.port or default_port, KEEPALIVE_SECONDS)
        return client

    def _handle_connect(self, client: Client, _: Any, __: Any, reason: Any, ___: Any) -> None:
        if reason.is_failure:
            raise ConnectionError(f'the broker refuses the connection: {reason}')
        client.subscribe(f'{self.config.topic}/coil', qos=1)
        client.publish(f'{self.config.topic}/status', 'online', qos=1, retain=True)

    def _handle_subscribe(self, client: Client, _: Any, __: Any, reasons: Any, ___: Any) -> None:
        if reasons[0].is_failure:
            logger.warning(f'The broker refuses a subscription to {self.config.topic}/coil.')
        self.is_subscribed = True
        self.set_error(None)

    def _handle_message(self, client: Client, _: Any, message: MQTTMessage) -> None:
        """The message is acknowledged when this returns, and so after the change is on disk."""
        if message.retain:  # a copy for each new subscription, of a change at an unknown time
            return
        # The broker sends a session's queued messages before it confirms the subscription.
        delayed_since = math.inf if self.is_subscribed else self.disconnected_at
        if message.dup:  # it may be older than changes that were applied since
            delayed_since = -math.inf
        try:
            self.intake.change_coil(parse_coil_change(bytes(message.payload)), delayed_since)
        except InputError as error:
            logger.warning(f'Invalid message on {self.config.topic}/coil. {error}')
            self.intake.report_invalid_change()

    def deliver_events(self, stop: threading.Event) -> None:
        client = self._connect()
        self.position = self.outbox.read_position(self.name)
        history: deque[tuple[float, int]] = deque()  # acknowledged, but within `REPLAY_SECONDS`
        try:
            while not stop.is_set():
                events = self.outbox.read_events(self.position, BATCH_SIZE * self.is_subscribed)
                if events:
                    self._publish_messages(client, 'events', [x for _, x in events])
                    self.position = events[-1][0]
                    history.append((time.monotonic(), self.position))
                else:
                    self._run_network(client)
                while history and time.monotonic() - history[0][0] > REPLAY_SECONDS:
                    self.outbox.write_position(self.name, history.popleft()[1])
            if self.is_subscribed:
                self._publish_messages(client, 'status', ['offline'], retain=True)
                self.outbox.write_position(self.name, self.position)
        finally:
            if self.is_subscribed:
                # A connection that ends without a reset is noticed only by the keepalive.
                self.disconnected_at = time.time() - 2 * KEEPALIVE_SECONDS
            self.is_subscribed = False
            if connection := client.socket():  # without DISCONNECT, so the will is published
                connection.close()

    def _run_network(self, client: Client) -> None:
        if client.loop(POLL_INTERVAL_SECONDS):
            raise ConnectionError('the connection to the broker was lost')

    def _publish_messages(
        self, client: Client, subtopic: str, payloads: list[str], retain: bool = False
    ) -> None:
        """Return when the broker has acknowledged all `payloads`."""
        topic, deadline = f'{self.config.topic}/{subtopic}', time.monotonic() + TIMEOUT_SECONDS
        receipts = [client.publish(topic, x, qos=1, retain=retain) for x in payloads]
        while not all(not x.rc and x.is_published() for x in receipts):
            if time.monotonic() > deadline:
                raise TimeoutError('the broker does not acknowledge messages')
            self._run_network(client)
