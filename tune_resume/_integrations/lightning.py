"""Lightning's loop over epochs.

After a resume, Lightning first ends the epoch of its checkpoint, and it may go on with an iterator that it
made too early. So the state is filled for that epoch and again for the next, and each gets its batches anew.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._integrations import loops
from tune_resume._ray.patches import Function, patch
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables import internals

if TYPE_CHECKING:
    from tune_resume._trainables.own_checkpoints import OwnCheckpoints, Position
    from tune_resume._trainables.training import Randoms

_NAME = ("Lightning",)


@dataclass
class Epoch:
    """The epoch in which Lightning saved. It is stored by name."""

    number: int
    at_start: "Randoms | None" = None  # from which its batches were drawn
    means: dict[str, Any] = field(default_factory=dict)  # of its metrics so far


class _Fit:
    """One call of `Trainer.fit`."""

    def __init__(self, own: "OwnCheckpoints", fit_loop: Any) -> None:
        self.fit_loop = fit_loop
        self._own = own
        self._epoch = Epoch(fit_loop.epoch_progress.current.processed)
        self._needs_batches = False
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
        training = self._own.training
        now = training.randoms()
        self._epoch.at_start = self._epoch.at_start or now
        original()
        done = self.fit_loop.epoch_loop.batch_progress.current.ready
        is_over = done >= self.fit_loop.max_batches
        keeps_place = done and hasattr(self.fit_loop.trainer.train_dataloader, "load_state_dict")
        if self._needs_batches and not is_over and not keeps_place:
            with contained(loops.LOSS):
                training.put_back(self._epoch.at_start)
                if self._epoch.number:  # the first epoch's iterator is always made early
                    iter(fetcher)
                fetcher.fetched = 0
                for _ in range(done):
                    next(fetcher)
                if done:
                    training.put_back(now)
        if self._is_in_saved_epoch and done and not is_over:
            with contained(loops.LOSS):
                internals.keep_running_means(self.fit_loop)
        self._needs_batches = False

    def end_epoch(self, original: Function) -> None:
        if self._is_in_saved_epoch:
            internals.end_restart(self.fit_loop)
        original()
        self._own.end_pass()


def _fit_of(fit_loop: object) -> _Fit | None:
    own = loops.own_checkpoints()
    return own.loop if own and isinstance(own.loop, _Fit) and own.loop.fit_loop is fit_loop else None


def follow_epochs(fit_loop_class: type) -> None:
    def beginning(original: Function) -> Function:
        def on_advance_start(fit_loop: object) -> None:
            with contained_unless_passing(loops.LOSS):
                if own := loops.own_checkpoints():
                    (_fit_of(fit_loop) or _Fit(own, fit_loop)).begin_epoch()
            original(fit_loop)

        return on_advance_start

    def ending(original: Function) -> Function:
        def on_advance_end(fit_loop: object) -> None:
            fit = _fit_of(fit_loop)
            fit.end_epoch(lambda: original(fit_loop)) if fit else original(fit_loop)

        return on_advance_end

    patch(fit_loop_class, "on_advance_start", beginning)
    patch(fit_loop_class, "on_advance_end", ending)


def follow_batches(epoch_loop_class: type) -> None:
    def beginning(original: Function) -> Function:
        def on_run_start(loop: Any, fetcher: object) -> None:
            fit = _fit_of(loop.trainer.fit_loop)
            fit.begin_batches(lambda: original(loop, fetcher), fetcher) if fit else original(loop, fetcher)

        return on_run_start

    patch(epoch_loop_class, "on_run_start", beginning)
