"""One imputation that is compatible with a known model: Bartlett, Seaman, White and Carpenter (2015)."""

from typing import Any

from gpumixgb.device import CPU, Array, row_chunks
from gpumixgb.engine.chain import Job, Purpose, sweep
from gpumixgb.engine.record import Log, State
from gpumixgb.methods.mixgb import Mixgb
from gpumixgb.methods.outcome import OutcomeModel, Parameters
from gpumixgb.methods.proposal import Proposal
from gpumixgb.methods.sampler import draw_classes
from gpumixgb.methods.target import Draw, Target
from gpumixgb.models.softmax import softmax

# Cells and the outcome's parameters settle slowly but are cheap to draw, and trees are the reverse.
_SWEEPS_PER_FIT = 6


def run_compatible_chain(method: Mixgb, outcome: OutcomeModel, job: Job, chain: int, log: Log) -> None:
    """Start from one pass of the default method. Each iteration then fits the proposals, and sweeps."""
    state = _State(method, job, outcome, chain, log.earlier)
    for iteration in log.iterations:
        rng, drawn = CPU.generator((job.seed, Purpose.PARAMETERS, chain, iteration, 0)), None
        proposals = state.fit_proposals(chain, iteration + 1)
        generator = job.generator(Purpose.OUTCOME, chain, iteration)
        for _ in range(_SWEEPS_PER_FIT):
            job.check()
            drawn = outcome.posterior(state.columns, drawn, rng)
            for proposal in proposals:
                state.draw_predictor(proposal, drawn, generator)
            state.draw_outcome(drawn, generator)
        for turn, target in enumerate(job.targets):
            draw = Draw(picks=state.picks[target.index])
            log.add(iteration, turn, draw, target.cells(state.values, draw))


class _State:
    """A chain's completed table: as the matrix's `values`, the outcome model's `columns`, and `picks`."""

    def __init__(
        self, method: Mixgb, job: Job, outcome: OutcomeModel, chain: int, earlier: State | None
    ) -> None:
        self._job, self._outcome, self._xp = job, outcome, job.device.xp
        self._learner = method.learner
        self.values = job.start(chain)
        self.columns = {name: self._xp.nan_to_num(column) for name, column in outcome.columns.items()}
        self.picks: dict[int, Array] = {}
        fresh = (draw for _, draw, _ in sweep(method, job, self.values, chain, 0))
        for target, draw in zip(job.targets, earlier.draws(job.targets) if earlier else fresh, strict=True):
            self._put(target, draw.picks)

    def _put(self, target: Target, picks: Array) -> None:
        self.picks[target.index] = picks = target.settle(Draw(picks=picks), None).picks
        self._job.write(self.values, target, Draw(picks=picks))
        if target.index in self._outcome.names:
            column = self.columns[self._outcome.names[target.index]]
            column[target.missing] = column[target.observed[picks]]

    def fit_proposals(self, chain: int, iteration: int) -> list[Proposal]:
        job, outcome = self._job, self._outcome.outcome
        counts, _ = job.resamples(chain, iteration)
        proposals = []
        for turn, target in enumerate(job.targets):
            job.check()
            if target.index not in outcome and target.classes != 1:
                hidden, seed = {*target.barred, *outcome}, job.booster_seed(chain, iteration, turn)
                picks = self.picks[target.index]
                proposals.append(
                    Proposal.fit(self._learner, self.values, target, picks, hidden, counts, seed)
                )
        return proposals

    def draw_predictor(self, proposal: Proposal, drawn: Parameters, generator: Any) -> None:
        """Choose among each gap's candidates in proportion to the likelihood of its row's outcome."""
        xp, outcome, target = self._xp, self._outcome, proposal.target
        picks = self.picks[target.index].copy()
        # A batch has about eight float64 arrays of its size.
        for chunk in row_chunks(picks, len(picks), 8 * proposal.width):
            rows = target.missing[chunk]
            candidates, weights = proposal.candidates(self.values, rows, picks[chunk], generator)
            if target.index in outcome.names:
                name = outcome.names[target.index]
                cells = self.columns[name][target.observed[candidates]]
                weights = weights + outcome.log_likelihood(self.columns, rows, name, cells, drawn)
            chosen = draw_classes(softmax(weights), generator.random(len(rows)))
            picks[chunk] = candidates[chosen, xp.arange(len(rows))]
        self._put(target, picks)

    def draw_outcome(self, drawn: Parameters, generator: Any) -> None:
        targets = [target for target in self._job.targets if target.index in self._outcome.outcome]
        if not targets:
            return
        donors = self._outcome.donors(self.columns, drawn, generator)
        for target in targets:
            self._put(target, target.picks_of(donors[target.missing]))
