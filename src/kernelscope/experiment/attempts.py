"""Starting a step's command, and judging what came of it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kernelscope.experiment.judge import judge
from kernelscope.experiment.matrix import Cell, Experiment
from kernelscope.experiment.outcome import TUNING_UNUSED, Failure, Rerouted, RunOutcome
from kernelscope.experiment.output import Log
from kernelscope.experiment.process import Execution, execute
from kernelscope.experiment.runtimes import equipped, launch, runtime_of
from kernelscope.experiment.workloads.base import CellStep, Stage
from kernelscope.launch.build import merge_variables
from kernelscope.speedups.speedup import SpeedupEffect
from kernelscope.speedups.table import Applying, applying, open_tuned, routing_of

# How often, and for how long, a quick failure whose output was lost is run again to learn its cause.
_MAX_RERUNS, _RERUN_SECONDS = 30, 20


@dataclass(frozen=True)
class Attempt:
    """One start of a command. `notes` say what did not go as its tuning meant."""

    execution: Execution
    outcome: RunOutcome
    command: str = ""
    rerouted: Rerouted | None = None
    notes: Sequence[str] = ()
    use: Applying | None = None

    def with_effects(self, effects: Sequence[SpeedupEffect], stage: Stage) -> "Attempt":
        """Take in what its tuning did. One that does nothing fails a bench, but a check may be too small."""
        if not effects:
            return self
        routing = routing_of(effects)
        others = tuple(effect.summary for effect in effects if not effect.routing)
        counted = replace(self, rerouted=Rerouted(routing.calls, routing.rerouted, others))
        if any(effect.active for effect in effects):
            other = ["some calls met another GPU or library than the tuning's"] if routing.mismatched else []
            return replace(counted, notes=[*(text for effect in effects for text in effect.warnings), *other])
        if self.outcome.failure or stage == "simple":
            return counted
        if stage == "extended":
            return replace(counted, notes=["the tuning served no call of an extended step"])
        failure = Failure(TUNING_UNUSED, "; ".join(effect.summary for effect in effects))
        return replace(
            counted, outcome=msgspec.structs.replace(self.outcome, status="partial", failure=failure)
        )


@dataclass(frozen=True)
class Starter:
    """Starts one cell's commands. `owner` marks their processes, and `watch` is called while they run."""

    experiment: Experiment
    cell: Cell
    log: Log
    owner: str
    watch: Callable[[], None]

    def once(self, step: CellStep, variables: Mapping[str, str] = {}, shared: Sequence[Path] = ()) -> Attempt:
        """Run a step with the cell's tuning. `variables` and the folders in `shared` are a recorder's."""
        cell, result = self.cell, None
        limit = (cell.job.timeout or self.experiment.spec.timeout) + step.stress
        with applying(open_tuned(cell.tuning) if cell.tuning else ()) as use:
            added = merge_variables(use.variables, variables)
            command = launch(equipped(cell, added, shared) if added else cell, step, self.owner)
            try:
                result = execute(command, cell.folder, self.log, limit, self.owner, self.watch)
            finally:
                if (runtime := runtime_of(cell)) and (not result or result.code != 0):
                    runtime.clear(self.owner)
        if result.code != 0:
            # So that `experiment import` can tell, too.
            self.log.write(
                f"\nfailed ({'timeout' if result.timed_out else f'exit {result.code}'})\n".encode()
            )
        outcome = judge(
            result.text,
            cell.job.read(step, result.stdout, result.text, result.seconds if result.code == 0 else None),
            self.experiment.signatures,
            exit_code=result.code,
            timed_out=result.timed_out,
            device=cell.device,
        )
        return Attempt(result, outcome, str(command), use=use).with_effects(use.effects(), step.stage)

    def until_output(self, step: CellStep) -> Attempt:
        """Run a step, and again while it fails quickly with its output lost."""
        last = self.once(step)
        deadline = time.monotonic() + _RERUN_SECONDS - last.execution.seconds
        for _try in range(_MAX_RERUNS):
            result, failure = last.execution, last.outcome.failure
            is_unexplained = failure and failure.name in ("no_result", "wrong_result")
            is_lost = result.code in (0, 1) and self.cell.job.may_have_lost_output(step, result.text)
            if not is_unexplained or not is_lost or time.monotonic() > deadline:
                break
            self.log.write(b"\n[the output above may be cut short, so the command runs again]\n")
            again = self.once(step)
            if again.execution.code != result.code and not again.outcome.failure:
                break  # What failed once does not pass by luck.
            last = again
        return last
