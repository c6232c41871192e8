"""A backtest's folder, which holds a run for each season, and what they add up to."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from good_dist.runs.folder import RunFolder
from good_sharding.errors import UserError, listing
from good_sharding.formats import BACKTEST
from good_sharding.publish import MANIFEST, write_json, writing


@dataclass(frozen=True)
class BacktestFolder:
    """The folder of one backtest, which need not exist yet."""

    path: Path

    @property
    def summary(self) -> Path:
        """The file of all seasons' figures and the verdict. It is there once every season is done."""
        return self.path / "backtest.json"

    @property
    def table(self) -> Path:
        """The same figures, with a row for each season and scorer."""
        return self.path / "backtest.csv"

    @property
    def report(self) -> Path:
        """The page about the backtest."""
        return RunFolder(self.path).report

    @property
    def lock(self) -> Path:
        """The file that a job keeps locked while it sums up."""
        return self.path / ".summing.lock"

    def run_of(self, first_day: date) -> RunFolder:
        """The run that forecasts the season from this day."""
        return RunFolder(self.path / first_day.isoformat())

    def result_of(self, first_day: date) -> Path:
        """The file of how that run's forecast did. It marks the season as done."""
        return self.run_of(first_day).path / "outcome.json"

    def markets_of(self, first_day: date) -> Path:
        """The table of how that forecast did in each target."""
        return self.run_of(first_day).path / "outcome.csv"

    def check(self) -> None:
        """Refuse a folder that is something else, or has files that a backtest would overwrite."""
        outputs = [self.path / MANIFEST, self.summary, self.table, self.report]
        taken = [path.name for path in outputs if path.exists()]
        if BACKTEST.holds(self.path):
            BACKTEST.read(self.path)
        elif taken:
            raise UserError(
                f"{self.path} is not a backtest, and one would overwrite its {listing(taken)}. "
                "Set another run.dir."
            )

    def begin_season(self) -> None:
        """Make the folder, and mark it as a backtest that has not finished."""
        with writing(self.path, "Set another run.dir."):
            self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.path / MANIFEST, BACKTEST.header)
        self.summary.unlink(missing_ok=True)
