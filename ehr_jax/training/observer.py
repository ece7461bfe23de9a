"""How a caller follows a run, to show progress or to log it."""

from pathlib import Path

from ehr_jax.config.run import RunConfig
from ehr_jax.training.history import History
from ehr_jax.training.prepare import Prepared


class Observer:
    """Hears how a run goes. This one ignores it all."""

    def started(self, config: RunConfig, folder: Path) -> None:
        """The run is about to read its data."""

    def prepared(self, prepared: Prepared) -> None:
        """The data is read and split."""

    def resumed(self, history: History) -> None:
        """The workdir already held this much of the run."""

    def expects(self, epoch_s: float) -> None:
        """The first few steps show that an epoch will take this many seconds."""

    def epoch_done(self, history: History) -> None:
        """An epoch has been trained and validated."""

    def saved(self, history: History) -> None:
        """A checkpoint with this history is whole."""
