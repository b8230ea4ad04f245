"""Collect a study's finished runs into its results file and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mmdefect.studies.plan import Row, Run
from mmdefect.studies.predictions import read_predictions
from mmdefect.studies.runs import find_predictions, get_predictions_path, read_finished_runs
from mmdefect.studies.schema import RunResult, read_runs, write_runs
from mmdefect.studies.trials import Trial, build_fold_trial
from mmdefect.utils.errors import InputError
from mmdefect.utils.files import write_file
from mmdefect.utils.parallel import show_progress


@dataclass
class ResultCollector:
    """Copies runs from `work_dir` to the results file `path`, which then suffices without it."""

    path: Path
    work_dir: Path
    split: str
    trials: dict[str, Trial] = field(default_factory=dict)  # by key; resampling is slow

    def collect_trials(
        self, rows: Sequence[Row], runs: Sequence[Run], external: Mapping[str, dict[int, Trial]]
    ) -> dict[str, dict[int, Trial]]:
        """Return each row's trials by seed, less the row's `seed_offset`."""
        stored = read_finished_runs(self.path.parent, self.work_dir)
        # Runs of other settings stay in the file, which may be their only copy.
        saved = read_runs(self.path) if self.path.exists() else {}
        by_row = {row.name: dict(external.get(row.name, {})) for row in rows}
        offsets = {row.name: row.seed_offset for row in rows}
        for run in show_progress([run for run in runs if run.key in stored], 'Scoring'):
            saved[run.key] = stored[run.key] | {'row': run.row}
            if run.key not in self.trials:
                self.trials[run.key] = self._read_trial(run, stored[run.key])
            by_row[run.row][run.seed - offsets[run.row]] = self.trials[run.key]
        write_runs(self.path, saved)
        return by_row

    def _read_trial(self, run: Run, result: RunResult) -> Trial:
        if not run.fold:
            metrics = result['val'] if self.split == 'val' else result['test']
            return Trial(metrics, result.get('pr_curves', {}).get(self.split))
        source = find_predictions(run.key, self.path.parent, self.work_dir)
        assert source is not None
        detections = read_predictions(source)
        if len(detections) != len(run.fold.test.images):
            raise InputError(
                f'{source} is not for fold {run.fold.index + 1}. Delete it to retrain.'
            )
        if source != (target := get_predictions_path(run.key, self.path.parent)):
            target.parent.mkdir(exist_ok=True)
            write_file(target, source.read_bytes())
        return build_fold_trial(run.fold, detections, result['test'])
