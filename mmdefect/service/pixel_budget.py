"""Bound the memory of concurrent requests by their decoded pixels."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class PixelBudget:
    """A semaphore counted in pixels. A large image that waits is not overtaken by small ones."""

    def __init__(self, pixel_count: int) -> None:
        self.capacity = self.available = pixel_count
        self.queue_lock, self.released = threading.Lock(), threading.Condition()

    @contextmanager
    def reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        pixel_count = min(pixel_count, self.capacity)
        with self.queue_lock, self.released:
            self.released.wait_for(lambda: self.available >= pixel_count)
            self.available -= pixel_count
        try:
            yield
        finally:
            with self.released:
                self.available += pixel_count
                self.released.notify()
