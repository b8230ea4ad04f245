"""The result of an import, and its summary for a terminal or a notebook."""

import logging
from dataclasses import dataclass
from pathlib import Path

from mmdefect.data.audit.schema import Audit
from mmdefect.utils.messages import format_count, format_list
from mmdefect.visualization.pages import format_iframe

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class ImportResult:
    """An imported dataset. It prints as a summary, and displays its audit page in Jupyter.

    Args:
        directory: The dataset, which `data` arguments accept.
        audit: The content of `audit.json`.
    """

    directory: Path
    audit: Audit

    def __repr__(self) -> str:
        audit = self.audit
        by_class = (f'{name} {count:,}' for name, count in audit.boxes_by_class.items())
        lines = [
            f'{format_count(audit.image_count, "image")} ({audit.defect_free_count:,} defect-free) '
            f'and {format_count(audit.box_count, "box")} in '
            f'{format_count(len(audit.classes), "class")}: {format_list(by_class, 12) or "none"}',
            ', '.join(f'{split} {counts.image_count:,}' for split, counts in audit.splits.items())
            + f' images; split {audit.split_origin}; hash {audit.split_hash[:12]}',
            f'{audit.near_duplicate_count:,} images are in '
            f'{format_count(len(audit.near_duplicate_groups), "near-duplicate group")}.',
            audit.sizes.advice,
        ]
        if audit.white_level:
            lines.append(f'The white level of 16-bit images is {audit.white_level}.')
        return '\n'.join(lines)

    def _repr_html_(self) -> str:
        return format_iframe(self.directory / 'audit.html')


def log_summary(result: ImportResult) -> None:
    logger.info('%s', result)
    for finding in result.audit.findings.values():
        message = f'[{finding.count:,}] {finding.message}.'
        if finding.level == 'warning':
            logger.warning('%s\n    %s', message, format_list(finding.items, 1))
        else:
            logger.info('note: %s', message)
    page = result.directory / 'audit.html'
    logger.info('The dataset is in %s. For images and details, open %s', result.directory, page)
