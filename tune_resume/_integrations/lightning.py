"""Carry the state around Lightning's loop over epochs.

After a resume, Lightning first ends the epoch of its checkpoint, and it may go on with an iterator that it
made too early. So the state is filled for that epoch and again for the next, and each gets its batches anew.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._integrations import loops
from tune_resume._integrations.workers import LOOP_LOSS
from tune_resume._ray.patches import Function, around, patch
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables import internals

if TYPE_CHECKING:
    from tune_resume._trainables.own_checkpoints import OwnCheckpoints, Position
    from tune_resume._trainables.training import Randoms

_NAME = ("Lightning",)


@dataclass
class Epoch:
    """The epoch in which Lightning saved. Checkpoints hold this class by its name."""

    number: int
    at_start: "Randoms | None" = None  # from which its batches were drawn
    means: dict[str, Any] = field(default_factory=dict)  # of its metrics so far


class _Fit:
    """One call of `Trainer.fit`."""

    def __init__(self, own: "OwnCheckpoints", fit_loop: Any) -> None:
        self.fit_loop = fit_loop
        self._own = own
        self._epoch = Epoch(fit_loop.epoch_progress.current.processed)
        self._needs_batches = False  # whether this epoch's iterator must be made again
        self._is_in_saved_epoch = False

        trainer = fit_loop.trainer
        parts = {
            "optimizers": trainer.optimizers,
            "schedulers": [config.scheduler for config in trainer.lr_scheduler_configs],
            "loaders": trainer.train_dataloader,
            "datamodule": trainer.datamodule,
        }
        roots = {
            "module": trainer.lightning_module,
            "trainer": parts,
            "callback_metrics": trainer.callback_metrics,
        }
        loops.enter(own, self, trainer.callbacks, roots)

    def position(self) -> "Position":
        from tune_resume._trainables.own_checkpoints import Position, Rest

        epoch = replace(self._epoch, means=internals.running_means(self.fit_loop))
        return Position(_NAME, epoch, Rest.UNKNOWN if self.fit_loop.trainer.is_last_batch else Rest.NONE)

    def begin_epoch(self) -> None:
        """Restore the saved state, if this is the epoch of the checkpoint or the first one after it."""
        was_in_saved_epoch = self._is_in_saved_epoch
        self._epoch = Epoch(self.fit_loop.epoch_progress.current.processed)
        self._is_in_saved_epoch = False

        due = self._own.due
        given = self._own.training.given
        if not due or not given or due.loop != _NAME or self._epoch.number < due.details.number:
            return

        self._needs_batches = True
        if self._epoch.number == due.details.number:
            self._is_in_saved_epoch = True
            self._epoch = due.details
            self._fill_saved_epoch()
            return
        if not was_in_saved_epoch or given.at_pass_end:
            self._own.fill(is_next_pass=True)
        self._own.due = None

    def _fill_saved_epoch(self) -> None:
        """Lightning saves while it validates, and has the modules train again only afterwards."""
        modes = [(module, module.training) for module in self.fit_loop.trainer.lightning_module.modules()]
        self._own.fill(is_next_pass=False)
        for module, mode in modes:
            module.training = mode
        internals.put_running_means_back(self.fit_loop, self._epoch.means)

    def begin_batches(self, original: Function, fetcher: Any) -> None:
        """Start an epoch's batches. After a resume, draw them as before and skip those that are done."""
        training = self._own.training
        now = training.randoms()
        self._epoch.at_start = self._epoch.at_start or now
        original()

        done = self.fit_loop.epoch_loop.batch_progress.current.ready
        is_over = done >= self.fit_loop.max_batches
        keeps_place = done and hasattr(self.fit_loop.trainer.train_dataloader, "load_state_dict")
        if self._needs_batches and not is_over and not keeps_place:
            with contained(LOOP_LOSS):
                training.put_back(self._epoch.at_start)
                if self._epoch.number:  # the first epoch's iterator is always made early
                    iter(fetcher)
                fetcher.fetched = 0
                for _ in range(done):
                    next(fetcher)
                if done:
                    training.put_back(now)
        if self._is_in_saved_epoch and done and not is_over:
            with contained(LOOP_LOSS):
                internals.keep_running_means(self.fit_loop)
        self._needs_batches = False

    def end_epoch(self, original: Function) -> None:
        if self._is_in_saved_epoch:
            internals.end_restart(self.fit_loop)
        original(self.fit_loop)
        self._own.end_pass()


def _fit_of(fit_loop: object) -> _Fit | None:
    own = loops.own_checkpoints()
    if own and isinstance(own.loop, _Fit) and own.loop.fit_loop is fit_loop:
        return own.loop
    return None


def follow_epochs(fit_loop_class: type) -> None:
    def on_advance_start(original: Function, fit_loop: object) -> None:
        with contained_unless_passing(LOOP_LOSS):
            if own := loops.own_checkpoints():
                fit = _fit_of(fit_loop) or _Fit(own, fit_loop)
                fit.begin_epoch()
        original(fit_loop)

    def on_advance_end(original: Function, fit_loop: object) -> None:
        if fit := _fit_of(fit_loop):
            fit.end_epoch(original)
        else:
            original(fit_loop)

    patch(fit_loop_class, "on_advance_start", around(on_advance_start))
    patch(fit_loop_class, "on_advance_end", around(on_advance_end))


def follow_batches(epoch_loop_class: type) -> None:
    def on_run_start(original: Function, loop: Any, fetcher: object) -> None:
        if fit := _fit_of(loop.trainer.fit_loop):
            fit.begin_batches(lambda: original(loop, fetcher), fetcher)
        else:
            original(loop, fetcher)

    patch(epoch_loop_class, "on_run_start", around(on_run_start))
