"""What the intake needs of a camera."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol


class SourceFrame(NamedTuple):
    arrival: float
    data: bytes  # an encoded image or video
    suffix: str


class SourceGap(NamedTuple):
    error: str
    frame_count: int = 0  # 0 if unknown


class FrameSource(Protocol):
    pending: dict[str, float]  # key -> arrival time of what is not yet taken, in that order
    error: str | None  # why the camera cannot be read now

    def scan_frames(self) -> None:
        """Update `pending`."""

    def take_items(
        self, keys: Sequence[str], is_coil_start: bool
    ) -> Iterator[SourceFrame | SourceGap]:
        """Yield the first of the pending `keys` that are ready. This runs in a transaction."""

    def confirm_items(self) -> None:
        """Called once the taken items are on disk."""
