# The topology that the paper's parameter counts imply: the head's first input is CPCA's output,
# not P3. See docs/models.md.
_base_ = 'psc_yolo_neu.py'

from mmdefect.config import use_reported_wiring

use_reported_wiring(_base_)
