"""Bring one iterator's workers to the wanted count, where and when that is safe."""

from __future__ import annotations

from typing import Any

from ..errors import is_the_jobs, note_fault, tolerate
from .contents import Contents
from .count import Count
from .indices import Indices
from .link import last_line
from .pool import Pool
from .readiness import obstacle_in
from .trial import FEWEST_BATCHES, STALLS, Trial, Verdict
from .worker import GRACE_SECONDS

MOST_TRIALS = 3  # that come to nothing, because the epoch or the dataset ends too soon
FIXED_TRIAL_AFTER = 2  # batches, so that the first workers' copies have had time to go stale
LONGEST_TRIAL_WAIT = 1.0  # at the end of an epoch


class Steering:
    def __init__(self, count: Count, pool: Pool) -> None:
        self.count, self.pool = count, pool
        self.contents: Contents | None = None  # the dataset, as the first workers got it
        self.trial: Trial | None = None
        self.may_grow = True

    def examine(self) -> Contents:
        return Contents(self.pool.recipe.dataset, self.pool.recipe.collate)

    def start(self) -> None:
        """Start the workers of a script that has some, as torch would now."""
        count, pool = self.count, self.pool
        if count.may_change or not count.is_auto:
            self.safely(self.take_snapshot)
        workers = count.wanted if count.has_passed or not count.is_auto else count.scripts
        try:
            # Only the job's `worker_init_fn` can tell the seeds, so it may need a worker to run in.
            pool.resize(workers or int(not pool.seeds.keys), is_late=False)
        except Exception as error:
            if is_the_jobs(error) or pool.count < count.scripts:
                raise
            self.give_up(f"more workers could not start ({last_line(error)})")
        if pool.count and not workers:
            pool.workers[0].is_ready.wait()
            pool.stop()

    def take_snapshot(self) -> None:
        self.contents = self.examine()

    def safely(self, action: Any, *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            if is_the_jobs(error):
                raise
            note_fault(error)
            self.give_up(f"other counts could not be tried ({last_line(error)})")

    def follow(self, indices: Indices) -> None:
        """Call this before each batch."""
        count, pool = self.count, self.pool
        if not count.scripts and pool.workers and self.has_changed():
            self.give_up("the job changes it during an epoch, which workers would not see")
        if count.wanted > indices.ahead and (obstacle := indices.look_ahead()):
            count.limit(indices.ahead, obstacle)
        has_just_passed = self.hear_trial()
        if count.wanted != pool.count and not self.trial:
            self.change(indices, has_just_passed)
        is_unchecked = not (count.is_auto or count.has_passed) and pool.count != count.scripts
        if is_unchecked and not self.trial and indices.given >= FIXED_TRIAL_AFTER:
            self.start_trial()
        if count.is_settled and len(pool.workers) > pool.count:
            pool.trim()
        if pool.ending:
            pool.reap()

    def has_changed(self) -> bool:
        return self.contents is None or self.contents.has_changed()

    def change(self, indices: Indices, has_just_passed: bool) -> None:
        count, pool, search = self.count, self.pool, self.count.search
        is_growth = count.wanted > len(pool.workers)
        # The script's own workers keep the dataset as it was when they started. So must new ones.
        must_match = bool(count.scripts) and is_growth
        is_untried = count.is_auto and not count.has_passed and count.wanted != count.scripts
        if not is_untried and search and search.is_short and count.scripts and not count.persists:
            return  # the next epoch starts with that count
        if is_growth and not (self.may_grow and (search or not count.is_auto)):
            return self.resize(len(pool.workers), indices)
        if is_growth or is_untried:
            if must_match and self.has_changed():
                return self.refuse("the job has changed it since its workers started")
            if why := obstacle_in(contents := self.examine(), count.scripts, count.is_auto):
                return self.refuse(why)
            if is_untried or (must_match and search and not has_just_passed):
                return self.start_trial()
            if not (count.scripts or pool.workers):
                self.contents = contents
        self.resize(count.wanted, indices)

    def resize(self, workers: int, indices: Indices) -> None:
        if workers != self.pool.count:
            self.pool.resize(workers, is_late=indices.given > 0)

    def start_trial(self) -> None:
        count = self.count
        if count.trials >= MOST_TRIALS:
            if count.is_auto:
                self.refuse("in each trial the epoch ended before a new worker was of use")
            return
        count.trials += 1
        has_only_copies = bool(count.scripts and count.wanted)
        self.trial = Trial(self.pool.start_trial(count.wanted), may_share_objects=has_only_copies)

    def hear_trial(self, wait: float = 0) -> bool:
        """Act on the trial's verdict, if it has come. Return whether it has passed."""
        trial, count = self.trial, self.count
        if trial is None:
            return False
        patience = count.patience(is_starting=not trial.worker.is_ready.is_set())
        if (verdict := trial.result(patience, wait)) is None:
            return False
        self.drop_trial()
        self.accept(verdict)
        return verdict.objection is None

    def accept(self, verdict: Verdict) -> None:
        count = self.count
        if not count.is_auto:  # the count is the user's word
            count.has_passed = True
            if verdict.objection and (verdict.is_about_data or count.scripts):
                count.outcome.warn(count.wanted, verdict.objection)
        elif verdict.objection:
            self.give_up(verdict.objection)
        else:
            count.has_passed = True
            if count.persists or (count.search and not count.search.is_short):  # it can pay
                count.trials = 0
            count.note_restart(self.pool.restart(count.cpus))
            count.choose_again()

    def drop_trial(self) -> None:
        if trial := self.trial:
            self.trial = None
            # One that is still at work may be stuck, and nothing waits for its batch.
            is_busy = trial.worker.requests or not trial.worker.is_ready.is_set()
            self.pool.retire(trial.worker, self.count.slowest if is_busy else GRACE_SECONDS)

    def before_reading(self) -> Contents | None:
        """The dataset, before the trainer's second fetch. The first may have set things up."""
        self.count.read_here += 1
        if self.count.read_here == 2 and self.count.search:
            with tolerate(Exception):
                return self.examine()
        return None

    def end_trial(self, indices: Indices) -> None:
        """At the end of an epoch."""
        if self.trial:
            self.trial.complete(min(indices.given, FEWEST_BATCHES))
            has_passed = self.hear_trial(wait=LONGEST_TRIAL_WAIT)
            self.drop_trial()
            if has_passed and self.count.persists:  # by the next epoch the dataset may differ
                self.change(indices, has_just_passed=True)

    def refuse(self, why: str) -> None:
        self.count.stay(why)
        self.may_grow = False

    def give_up(self, why: str) -> None:
        """Go on as the script would. What added workers have fetched ahead is not used."""
        self.refuse(why)
        self.drop_trial()
        self.pool.drop_added(0 if why == STALLS else GRACE_SECONDS)
