"""The filters that tell a run of one class from a shift of the centre."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal

from bcimtl.models.discriminant.runs import Innovation, LabelRuns

EVEN, EFFECTS = np.array([0.5, 0.5]), np.array([[-1.5], [1.5]])


def follow(values, variance=1.0):
    """The accounts and the mean centre after unlabelled trials of one feature with unit noise."""
    runs, centre = LabelRuns.start(EVEN, 1), np.zeros(1)
    runs = LabelRuns(**vars(runs) | {"noise_scale": 1, "memory": np.inf})
    for value in values:
        trial = Innovation(value - centre, EFFECTS, np.sqrt([[1 + variance]]), 1.0)
        gain = variance / (1 + variance)
        runs, error, effect = runs.updated(trial, np.array([gain]), EVEN, None)
        centre = centre + error + gain * (value - centre - error - effect)
        variance *= 1 - gain
    return runs, centre[0]


def test_two_trials_give_the_exact_posterior():
    values = np.array([2.1, 0.4])
    runs, centre = follow(values)
    logs, centres = np.empty((2, len(runs.prior), 2, 2))
    for account, first, second in product(range(len(runs.prior)), (0, 1), (0, 1)):
        change = 1 / runs.run_length if runs.in_blocks[account] else 0.5
        chance = runs.prior[account] * (change if first != second else 1 - change)
        residuals = values - runs.gains[account] * EFFECTS[[first, second], 0]
        fit = multivariate_normal.logpdf(residuals, cov=np.eye(2) + 1)
        logs[account, first, second] = np.log(chance) + fit
        centres[account, first, second] = residuals.sum() / 3
    assert_allclose(runs.weights, softmax(logs).sum(axis=1))
    assert centre == pytest.approx(np.sum(softmax(logs) * centres))


def test_a_run_stays_out_of_the_centre_and_a_shift_does_not():
    noise = np.random.default_rng(0).standard_normal(20)
    runs, centre = follow(1.5 + noise, variance=0.2)
    assert abs(centre - runs.held_back @ EFFECTS[:, 0]) < 0.25
    runs, centre = follow(1.5 + noise + np.resize([1.5, -1.5], 20))
    assert centre - runs.held_back @ EFFECTS[:, 0] == pytest.approx(1.5, abs=0.4)


def test_the_order_of_a_calibration_tells_the_design():
    start = LabelRuns.start(EVEN, 1)
    shuffled, unknown, blocks = (
        start.after_calibration(np.array(codes), EVEN).weights.sum(axis=1) @ start.in_blocks
        for codes in ([0, 1, 1, 0] * 4, [0, -1] * 8, [0] * 8 + [1] * 8)
    )
    assert shuffled < 0.05
    assert unknown == pytest.approx(start.prior @ start.in_blocks)
    assert blocks > 0.75
