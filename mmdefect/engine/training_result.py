"""The result of `train`."""

import base64
import html
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from mmdefect.engine.checkpoint import read_checkpoint
from mmdefect.engine.curves import SCORE_NAMES
from mmdefect.engine.hooks.checkpoint import BEST, CURVES, LAST


class TrainingResult(Path):
    """The work directory of a finished run. Jupyter displays its best scores and its curves."""

    def with_segments(self, *segments: str | PathLike[str]) -> Any:
        return Path(*segments)  # a derived path is not a result

    @property
    def best_checkpoint(self) -> Path:
        return self / BEST

    @property
    def last_checkpoint(self) -> Path:
        return self / LAST

    @cached_property
    def _meta(self) -> dict:
        return read_checkpoint(self.last_checkpoint)['meta']

    @property
    def best(self) -> dict[str, float]:
        """The `epoch` and validation metrics of `best_checkpoint`; empty without validation."""
        return self._meta['best'] or {}

    @property
    def history(self) -> list[dict[str, float]]:
        """The `epoch`, mean losses and validation metrics of each epoch."""
        return self._meta['history']

    def _repr_html_(self) -> str:
        rows = {'Weights': self.best_checkpoint, 'Epochs': self._meta['epoch']}
        rows |= {'Best epoch': self.best['epoch']} if self.best else {}
        for key, name in SCORE_NAMES.items():
            rows |= {f'Validation {name}': f'{self.best[key]:.3f}'} if key in self.best else {}
        table = ''.join(
            f'<tr><th>{name}</th><td>{html.escape(str(value))}</td></tr>'
            for name, value in rows.items()
        )
        curves = base64.b64encode((self / CURVES).read_bytes()).decode()
        return f'<table>{table}</table><img alt="Curves" src="data:image/png;base64,{curves}">'
