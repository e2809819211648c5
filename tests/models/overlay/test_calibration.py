"""Does the sampler draw from the stated posterior? Checked against a prior simulated by hand.

The model has groups, all three of Neal's levels, and the learned cohort level. Each check is run
again with the sampler broken on purpose, and must then fail.
"""

from collections import defaultdict
from math import isfinite

import numpy as np
import pytest
import torch
from scipy import special, stats

from bcimtl import OverlayClassifier, OverlayRegressor
from bcimtl.models.overlay import fitting
from bcimtl.sampling import hmc, warmup
from bcimtl.sampling.kernel import Kernel
from bcimtl.sampling.precisions import PrecisionTree

HIDDEN, N_INPUTS = 2, 2
GROUPS = np.array([0, 0, 1, 1])
SUBJECTS = np.arange(4).repeat(3)
X = np.random.default_rng(0).normal(size=(len(SUBJECTS), N_INPUTS))
PRIORS = {
    "priors": {
        "input_hidden": "x1:6:5:7",
        "hidden_bias": "0.7:5",
        "hidden_output": "x1.5:6::8",
        "output_bias": "0.5:5",
    },
    "group_priors": {
        "input_hidden": "x0.5:6:6",
        "hidden_bias": "0.3",
        "hidden_output": "x0.5:5",
        "output_bias": "0.3:5",
    },
    # The subjects' output bias keeps its default, which has the cohort level.
    "subject_priors": {
        "input_hidden": "x0.5:6:6:6",
        "hidden_bias": "0.3:5",
        "hidden_output": "x0.5:6",
    },
}
NOISE = "0.4:6:8"


def make_model(task, **settings):
    settings |= PRIORS | {"hidden": HIDDEN, "standardize": False}
    if task == "regression":
        return OverlayRegressor(**settings | {"priors": PRIORS["priors"] | {"noise": NOISE}})
    return OverlayClassifier(**settings)


def simulate(settings, n, rng):
    """`n` draws of the named sigmas and of the outputs (n, n_trials), top-down as Neal has it."""
    sigmas, weights = {}, defaultdict(float)

    def gamma(alpha, mean, shape):
        mean = np.broadcast_to(mean, (n, *shape))
        return rng.gamma(alpha / 2, 2 * mean / alpha) if isfinite(alpha) else mean

    shapes = {
        "input_hidden": (N_INPUTS, HIDDEN),
        "hidden_bias": (1, HIDDEN),
        "hidden_output": (HIDDEN, 1),
        "output_bias": (1, 1),
    }
    for prefix, priors, blocks in [
        ("", settings.priors, 0 * SUBJECTS),
        ("group1_", settings.group_priors, GROUPS[SUBJECTS]),
        ("subject_", settings.subject_priors, SUBJECTS),
    ]:
        for kind, (n_sources, n_targets) in shapes.items():
            prior, n_blocks = priors[kind], blocks.max() + 1
            cohort = gamma(prior.cohort, np.exp(prior.log_precision(n_sources)), (1, 1, 1))
            block = gamma(prior.block, cohort, (n_blocks, 1, 1))
            unit = gamma(prior.unit, block, (n_blocks, n_sources, 1))
            weight = gamma(prior.weight, unit, (n_blocks, n_sources, n_targets))
            weights[kind] += rng.normal(0, weight**-0.5)[:, blocks]
            for suffix, precision in [("_cohort", cohort), ("", block), ("_per_input", unit)]:
                sigmas[prefix + kind + suffix] = precision[:, 0, 0, 0] ** -0.5
    noise = gamma(settings.noise.block, settings.noise.width**-2, ())
    sigmas["noise"] = noise**-0.5
    sigmas["noise_per_output"] = gamma(settings.noise.unit, noise, ()) ** -0.5

    sums = np.einsum("ti,ntih->nth", X, weights["input_hidden"]) + weights["hidden_bias"][:, :, 0]
    outputs = (np.tanh(sums) * weights["hidden_output"][..., 0]).sum(-1)
    return sigmas, outputs + weights["output_bias"][..., 0, 0]


def first(values, n_leading):
    """The first element of each draw."""
    return values.reshape(*values.shape[:n_leading], -1)[..., 0]


@pytest.fixture
def fault(request, monkeypatch):
    if request.param == "gibbs shape":
        right = PrecisionTree.conditional_shapes.func
        monkeypatch.setattr(PrecisionTree, "conditional_shapes", property(lambda t: right(t) + 0.5))
    elif request.param == "accept step":
        monkeypatch.setattr(hmc, "accept", lambda probability, _: probability > 0)
    return request.param


both_tasks = pytest.mark.parametrize("task", ["regression", "classification"])


def check(p_values, fault):
    """Pass at a family-wise level of 1%, or with a fault fail by a wide margin."""
    name = min(p_values, key=p_values.get)
    corrected = p_values[name] * len(p_values)
    print(f"{len(p_values)} quantities; smallest corrected p = {corrected:.2g}, for {name}")
    assert corrected < 1e-4 if fault else corrected > 0.01


@pytest.mark.parametrize("fault", [None, "gibbs shape", "accept step"], indirect=True)
@both_tasks
@torch.inference_mode()
def test_alternating_data_and_sampler_keeps_the_prior(make_target, task, fault):
    """Geweke's joint-distribution test, with a separate data set in each of many chains."""
    model, n_chains = make_model(task, n_chains=2000), 2000
    target, *_, streams = make_target(model, X, SUBJECTS % 2, SUBJECTS, GROUPS[SUBJECTS])
    target.draw_prior(streams)
    target.hierarchy.information += 1
    target.hierarchy.mass += 0.3
    target.hierarchy.factor_scales *= 5
    kernel = Kernel(target.hierarchy, streams, max_steps=1)
    kernel.step_size[:] = 2  # large errors, for the accept step to correct
    kernel.persistence[:], kernel.gibbs_spacing = 0.8, 2
    for _ in range(24):
        noise = streams.normal(*target.outputs.shape[1:])
        if task == "regression":
            target.likelihood.targets = target.outputs + noise * target.likelihood.precision.rsqrt()
        else:
            target.likelihood.targets = (
                torch.special.ndtr(noise) < target.outputs.sigmoid()
            ).double()
        target.hierarchy.enter()
        kernel.step()

    sigmas, outputs = simulate(model.check_settings(), 10 * n_chains, np.random.default_rng(1))
    pairs = {name: (first(s[0].numpy(), 1), sigmas[name]) for name, s in target.sigmas().items()}
    sampled = target.tiles.unpack(target.outputs, 0)[..., 0]
    pairs["output"] = sampled[0], outputs[:, 0]
    pairs["gap within a group"] = sampled[0] - sampled[3], outputs[:, 0] - outputs[:, 3]
    pairs["spread of outputs"] = sampled.std(axis=0), outputs.std(axis=1)
    assert {"subject_output_bias_cohort", "group1_input_hidden", "input_hidden_per_input"} < set(
        pairs
    )
    check({name: stats.ks_2samp(*pair).pvalue for name, pair in pairs.items()}, fault)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "acceptance"),
    [(None, None), ("gibbs shape", None), (None, 0.4), ("accept step", 0.4)],
    indirect=["fault"],
)
@both_tasks
def test_simulation_based_calibration(task, fault, acceptance, monkeypatch):
    """Talts et al. 2018: the truth's rank among posterior draws is uniform. Warm-up is included."""
    if acceptance:  # the usual steps are so accurate that the accept step has little to correct
        monkeypatch.setattr(warmup, "TARGET_ACCEPTANCE", acceptance)
        monkeypatch.setattr(warmup, "QUARTER_TURN", 2.5)
    n_fits, rng = 400, np.random.default_rng(2)
    slowness = 3 if acceptance else 1  # ranks need independent draws, and rejections repeat them
    model = make_model(task, n_chains=2, n_warmup=60 * slowness, n_draws=100 * slowness)
    sigmas, outputs = simulate(model.check_settings(), n_fits, rng)
    if task == "regression":
        data = rng.normal(outputs, sigmas["noise_per_output"][:, None])
    else:
        outputs = special.expit(outputs)
        data = (rng.uniform(size=outputs.shape) < outputs).astype(float)

    problems = []
    for seed, y in enumerate(data):
        model.set_params(random_state=seed)
        plan, inputs, _, codes = model._read_fit(X, SUBJECTS % 2, SUBJECTS, GROUPS[SUBJECTS], None)
        problems += plan.problems(inputs, y[:, None], codes)
    ranks = defaultdict(list)
    for fit, (posterior, _) in enumerate(fitting.sample(problems, plan.settings, plan.family)):
        posterior = posterior.take(slowness * np.arange(0, 200, 11))  # 19 far-apart draws
        ((_, draws),) = posterior.expectations(X, SUBJECTS)
        draws, truth = draws[..., 0], outputs[fit]
        pairs = {name: (first(s, 1), sigmas[name][fit]) for name, s in posterior.sigmas.items()}
        pairs["prediction"] = draws[0], truth[0]
        pairs["misfit"] = ((draws.T - data[fit]) ** 2).sum(axis=1), ((truth - data[fit]) ** 2).sum()
        for name, (values, true_value) in pairs.items():
            ranks[name].append((values < true_value).sum())

    counts = {name: np.bincount(np.array(r) // 4, minlength=5) for name, r in ranks.items()}
    check({name: stats.chisquare(count).pvalue for name, count in counts.items()}, fault)
