"""Send the outbox to one receiver, in order and at least once. A failure only delays it."""

import logging
import threading
from abc import ABC, abstractmethod

from mmdefect.line.outbox import Outbox
from mmdefect.utils.messages import describe_error

POLL_INTERVAL_SECONDS = 0.03
RETRY_SECONDS = 1.0
TIMEOUT_SECONDS = 10.0
BATCH_SIZE = 20

logger = logging.getLogger(__name__)


class Output(ABC):
    name: str

    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self.position = outbox.read_position(self.name)  # of the last acknowledged event
        self.error: str | None = None

    @abstractmethod
    def deliver_events(self, stop: threading.Event) -> None:
        """Deliver events until `stop` is set. Raise an `OSError` to be called again."""

    def run_loop(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.deliver_events(stop)
            except OSError as error:
                self.set_error(describe_error(error))
                stop.wait(RETRY_SECONDS)

    def set_error(self, error: str | None) -> None:
        if error and not self.error:
            logger.warning(f'Events for {self.name} are queued until it works again: {error}')
        elif self.error and not error:
            logger.info(f'Events reach {self.name} again.')
        self.error = error
