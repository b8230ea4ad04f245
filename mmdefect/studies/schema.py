"""The study results format: a JSON file of finished runs by key."""

import json
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

from pydantic import ConfigDict, Field, StrictInt, TypeAdapter, with_config

from mmdefect.utils.errors import InputError, require_readable_format
from mmdefect.utils.files import write_json
from mmdefect.utils.validation import describe_validation_error

FORMAT_KEY, FORMAT_VERSION = 'mmdefect_study_format', 2  # 1 has no runs on folds
RESULT, PREDICTIONS = 'result.json', 'predictions.npz'  # in a run's directory

type Metrics = dict[str, StrictInt | Annotated[float, Field(strict=True, allow_inf_nan=False)]]


@with_config(ConfigDict(strict=True))
class FoldRecord(TypedDict):
    index: Annotated[int, Field(ge=0)]
    count: Annotated[int, Field(ge=2)]
    digest: str


@with_config(ConfigDict(strict=True, extra='allow'))
class RunResult(TypedDict):
    seed: Annotated[int, Field(ge=0)]
    mmdefect_version: NotRequired[str]
    fold: NotRequired[FoldRecord]
    val: NotRequired[Metrics]  # a run on a fold has no validation
    test: Metrics
    pr_curves: NotRequired[dict[str, list[float]]]  # by split: mean precision at 101 recalls
    row: NotRequired[str]  # only in a study's file, not in a run's


RUNS = TypeAdapter(dict[str, RunResult])


def read_runs(path: Path, skip_foreign: bool = False) -> dict[str, RunResult]:
    """Read and validate a results file. With `skip_foreign`, another JSON file has no runs."""
    content = path.read_bytes()
    if skip_foreign and f'"{FORMAT_KEY}"'.encode() not in content:
        return {}
    try:
        stored = json.loads(content)
        require_readable_format(path, stored[FORMAT_KEY], FORMAT_VERSION)
        return RUNS.validate_python(stored['runs'])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f'{path} is not a valid study results file ({describe_validation_error(error)}). '
            'Fix it or move it.'
        ) from error


def write_runs(path: Path, runs: dict[str, RunResult]) -> None:
    write_json(path, {FORMAT_KEY: FORMAT_VERSION, 'runs': RUNS.validate_python(runs)}, indent=1)
