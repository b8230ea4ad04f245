"""Post each event to a URL."""

import os
import ssl
import threading

import httpx

from mmdefect.line.config import WebhookConfig
from mmdefect.line.delivery import BATCH_SIZE, POLL_INTERVAL_SECONDS, TIMEOUT_SECONDS, Output
from mmdefect.line.outbox import Outbox
from mmdefect.utils.errors import InputError
from mmdefect.utils.messages import describe_error

TOKEN_VARIABLE = 'MMDEFECT_WEBHOOK_TOKEN'


class WebhookOutput(Output):
    name = 'webhook'

    def __init__(self, outbox: Outbox, config: WebhookConfig) -> None:
        super().__init__(outbox)
        self.url, self.headers = str(config.url), {'Content-Type': 'application/json'}
        if token := os.environ.get(TOKEN_VARIABLE, '').strip():
            if not (token.isascii() and token.isprintable()):
                raise InputError(f'{TOKEN_VARIABLE} must be printable ASCII.')
            self.headers['Authorization'] = f'Bearer {token}'
        self.tls_context = ssl.create_default_context()  # with the system's authorities

    def deliver_events(self, stop: threading.Event) -> None:
        # Neither a proxy variable nor a redirect may send events to another host.
        with httpx.Client(
            headers=self.headers, timeout=TIMEOUT_SECONDS, verify=self.tls_context, trust_env=False
        ) as client:
            while not stop.is_set():
                events = self.outbox.read_events(self.position, BATCH_SIZE)
                for sequence, payload in events:
                    if stop.is_set():
                        return
                    self._post_event(client, payload)
                    self.outbox.write_position(self.name, sequence)
                    self.position = sequence
                    self.set_error(None)
                if not events:
                    stop.wait(POLL_INTERVAL_SECONDS)

    def _post_event(self, client: httpx.Client, payload: str) -> None:
        try:
            response = client.post(self.url, content=payload)
        except httpx.HTTPError as error:
            raise ConnectionError(describe_error(error)) from error
        if not response.is_success:
            raise ConnectionError(f'it responds with status {response.status_code}')
