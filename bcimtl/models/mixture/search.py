"""Find the components: a pilot fit, several starts, then moves that the objective accepts."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.mixture.component import Component, Problem
from bcimtl.models.mixture.em import EM, Ascent, State
from bcimtl.models.mixture.population import Population, Prior, lone_priors, weight_size
from bcimtl.models.mixture.proposals import LIKENESSES, Move, moves, partition, principal_scores
from bcimtl.models.mixture.subspace import FLAT, Subspace
from bcimtl.models.mixture.variances import Variances

TRIAL_ITERATIONS = 25  # for a start or a move to show its worth
WORTHWHILE = 0.5  # nats that a move must gain


@dataclass(frozen=True)
class Plan:
    """What to search for, and how hard."""

    n_components: int  # the most that are allowed, unless `concentration` is None
    n_factors: int  # the most that are allowed if `ard`, and otherwise exactly
    ard: bool
    trait_role: str  # "gating", "means" or "both"
    max_iter: int
    tol: float  # nats per trial
    concentration: float | None = None
    outlier_rate: float = 0.0
    n_init: int = 1
    priors: bool = True


@dataclass(frozen=True)
class Found:
    """The result of a search."""

    population: Population
    components: list[Component]  # the training subjects under each of the population's priors
    log_joint: NDArray  # (n_subjects, n_priors) log of prior probability times evidence
    objectives: list[float]
    converged: bool


def search(problem: Problem, plan: Plan, gate_inputs: NDArray, rng: np.random.RandomState) -> Found:
    """Fit the model."""
    tolerance = plan.tol * problem.cohort.n_trials
    ascent = _pilot(problem, plan.max_iter, tolerance)
    pilot, variances = ascent.state.components[0], ascent.state.variances
    lone = lone_priors(problem, pilot.weights, variances) if plan.outlier_rate else []
    as_lone = [prior.condition(problem, 0.05, pilot.sites) for prior in lone]
    lone_joint = [c.log_evidence + np.log(plan.outlier_rate / len(lone)) for c in as_lone]
    if lone or plan.n_components > 1 or plan.n_factors:
        alone = np.logaddexp.reduce(lone_joint, axis=0) if lone else -np.inf
        em = EM(problem, gate_inputs, plan.concentration, plan.outlier_rate, alone)
        ascent = _Search(em, plan, ascent.state, tolerance, rng).run()

    state = ascent.state
    assert state.gate is not None
    order = np.argsort(-state.shares.sum(axis=0), kind="stable")
    components = [state.components[index] for index in order]
    joint = np.column_stack([component.log_evidence for component in components])
    joint += state.gate.expected_log[:, order] + np.log1p(-plan.outlier_rate)
    variances = state.variances
    if not any(block.imputed.any() for block in problem.cohort.blocks):
        # Never learned, but a new subject may lack features.
        variances.values[-2] = weight_size(pilot.weights, variances)
    population = Population(
        (*(Prior(component.subspace, variances) for component in components), *lone),
        state.gate.coefficients[:, order],
        plan.outlier_rate,
        problem.cohort.basis,
    )
    log_joint = np.column_stack([joint, *lone_joint])
    return Found(population, components + as_lone, log_joint, ascent.objectives, ascent.converged)


def _blank(problem: Problem, n_factors: int, relevance: float) -> Subspace:
    n_means = problem.cohort.design.shape[1]
    shape = (problem.cohort.basis.shape[1], n_means + n_factors, problem.likelihood.n_outputs)
    return Subspace.blank(shape, n_means, relevance if problem.priors else FLAT)


def _pilot(problem: Problem, max_iter: int, tolerance: float) -> Ascent:
    """One component with no factors, which gives rough weights and their scale."""
    n_subjects, n_weights = problem.cohort.n_subjects, len(problem.cohort.basis)
    everyone = np.ones((n_subjects, 1))
    component = Component.start(problem, _blank(problem, 0, 1 / n_weights), everyone[:, :0])
    variances = Variances.of(0.5 / n_weights, 0.2, 0.3, n_weights)
    em = EM(problem, everyone)
    return em.ascend(em.sweep(State((component,), variances, everyone)), max_iter, tolerance)


class _Search:
    def __init__(
        self, em: EM, plan: Plan, pilot: State, tolerance: float, rng: np.random.RandomState
    ) -> None:
        self.em, self.plan, self.tolerance, self.rng = em, plan, tolerance, rng
        self.pilot, self.pilot_variances = pilot.components[0], pilot.variances
        self.points = self.pilot.weights.reshape(len(pilot.shares), -1)
        self.size = weight_size(self.pilot.weights, pilot.variances)
        self.choosing = plan.concentration is not None
        self.tried: set[tuple[object, ...]] = set()

    def run(self) -> Ascent:
        ascent = self._best_start()
        objectives = ascent.objectives
        while True:
            ascent = self._converge(ascent.state)
            objectives += ascent.objectives[1:]
            moved = self._move(ascent.state)
            if moved is None:
                return Ascent(ascent.state, objectives, ascent.converged)
            ascent = replace(ascent, state=moved)
            objectives.append(moved.objective)

    def _best_start(self) -> Ascent:
        plan, reduced = self.plan, principal_scores(self.points, 10)
        n_subjects = len(reduced)
        ascents: list[Ascent] = []
        for start in range(plan.n_init):
            n_groups = plan.n_components
            if self.choosing:  # first everyone together, then ever finer partitions
                n_groups = min(n_groups, 1 + 2 * ((start + 1) // 2), max(n_subjects // 4, 1))
            labels = np.zeros(n_subjects, dtype=np.intp)
            if n_groups > 1:
                labels = partition(reduced, n_groups, LIKENESSES[start % 2], self.rng)
            groups = tuple(labels == group for group in range(n_groups))
            move = Move("start", (), groups, plan.n_factors if n_groups == 1 else 4)
            if move.key in self.tried:
                continue
            self.tried.add(move.key)
            # The pilot's Ψ explains all that subjects differ by, leaving components nothing to do.
            values = self.pilot_variances.values.copy()
            values[:-3] *= 0.2
            values[-1] *= 0.2
            empty = State((), Variances(values), np.zeros((n_subjects, 0)))
            state = self.em.settle(self._apply(empty, move))
            state = self.em.sweep(_reopened(state))
            rival = max((ascent.state.objective for ascent in ascents), default=None)
            limit = min(TRIAL_ITERATIONS, plan.max_iter)
            ascents.append(self.em.ascend(state, limit, 10 * self.tolerance, rival=rival))
        return max(ascents, key=lambda ascent: ascent.state.objective)

    def _converge(self, state: State) -> Ascent:
        return self.em.ascend(_reopened(state), self.plan.max_iter, self.tolerance)

    def _move(self, state: State) -> State | None:
        """The state after the first untried move that pays."""
        empty = tuple(np.flatnonzero(state.shares.sum(axis=0) < 0.1))
        if self.choosing and 0 < len(empty) < len(state.components):
            trial = self._rehomed(self._apply(state, Move("dissolve", empty, (), 0)), state)
            if trial.objective > state.objective:
                return trial
        for move in moves(state, self.points, self.rng):
            if move.key in self.tried or not self._allows(move, state):
                continue
            self.tried.add(move.key)
            trial = self._apply(state, move)
            n_kept = len(trial.components) - len(move.members)
            # Leaving the rest alone makes a trial cost only as much as the subjects it concerns.
            only = range(n_kept, len(trial.components)) if n_kept and move.members else None
            trial = self.em.settle(trial, only) if move.members else self._rehomed(trial, state)
            rival = state.objective + WORTHWHILE
            trial = self.em.ascend(trial, TRIAL_ITERATIONS, self.tolerance, only, rival).state
            if trial.objective > rival:
                return trial
        return None

    def _allows(self, move: Move, state: State) -> bool:
        count = len(state.components) - len(move.removed) + len(move.members)
        if move.kind == "regrow":
            has_room = state.components[move.removed[0]].subspace.n_factors < self.plan.n_factors
            return self.em.problem.ard and has_room
        if move.kind == "evict":
            return self.plan.outlier_rate > 0
        return self.choosing and count <= self.plan.n_components

    def _apply(self, state: State, move: Move) -> State:
        kept = [index for index in range(len(state.components)) if index not in move.removed]
        touched = np.any(move.members, axis=0) if move.members else np.zeros(len(self.points), bool)
        shares = np.column_stack([state.shares[:, kept] * ~touched[:, None], *move.members])
        active = touched.copy()
        for index in move.removed:
            active |= state.components[index].active
        new = [self._seed(members, move.n_factors, state, move) for members in move.members]
        new = [
            replace(component, active=active if move.kind != "start" else members)
            for component, members in zip(new, move.members, strict=True)
        ]
        return State((*(state.components[index] for index in kept), *new), state.variances, shares)

    def _seed(self, members: NDArray, n_factors: int, state: State, move: Move) -> Component:
        """A component whose factors start from the main axes of its members' rough weights."""
        problem, count = self.em.problem, int(members.sum())
        n_factors = (
            min(n_factors, self.plan.n_factors, count // 2) if problem.ard else self.plan.n_factors
        )
        factors = np.zeros((len(members), n_factors))
        if count > 1:
            axes = principal_scores(self.points[members], min(n_factors, count - 1))
            factors[members, : axes.shape[1]] = axes / axes.std(axis=0).clip(min=1e-100)
        sites = state.components[move.removed[0]].sites if len(move.removed) == 1 else None
        subspace = _blank(problem, n_factors, self.size)
        return Component.start(problem, subspace, factors, sites or self.pilot.sites)

    def _rehomed(self, trial: State, before: State) -> State:
        """Offer the subjects of a dissolved component to the others."""
        homeless = before.shares.sum(axis=1) > trial.shares.sum(axis=1)
        homeless |= ~np.any([component.active for component in trial.components], axis=0)
        return self.em.sweep(_reopened(trial, homeless))


def _reopened(state: State, subjects: NDArray | bool = True) -> State:
    """Let every component consider these subjects again."""
    components = tuple(replace(each, active=each.active | subjects) for each in state.components)
    return replace(state, components=components)
