"""Each subject's strength and latency, against planted values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.ndimage import gaussian_filter1d

import bcimtl
from bcimtl import Decoder, InputError
from bcimtl.data import Signals
from bcimtl.data.datasets.flicker_simulation import FlickerSimulation
from bcimtl.effects.gathering import gather_maps
from bcimtl.effects.measures import plan_measure
from bcimtl.effects.terms import read_traits
from bcimtl.features.alignment.matching import Cap
from bcimtl.individuals.matching import strength_and_delay
from bcimtl.individuals.responses import response_effects, subject_responses

NAMES = ["Fz", "Cz", "Pz", "Oz"]
TIMES = np.arange(-10, 70) / 100
PATTERN = np.array([-1.0, 2, 4, 1])  # µV
GAINS = np.array([1, 0.6, 1.4, 0, 1, 0.8, 1.2, 1])
LATENCIES = np.array([0.3, 0.26, 0.28, 0.3, 0.34, 0.33, 0.31, 0.29])


def bump(latency):
    return np.exp(-(((TIMES - latency) / 0.05) ** 2) / 2)


SIZE = np.sqrt(np.mean(PATTERN**2)) * bump(0.3).std() / 2


def people(gains=GAINS, latencies=LATENCIES, noise=1.0, n_trials=48, seed=0):
    """Epochs in volts, in which every third trial holds the response."""
    rng, y = np.random.default_rng(seed), (np.arange(n_trials) % 3 == 0).astype(int)
    X = [
        y[:, None, None] * gain * np.outer(PATTERN, bump(latency))
        + noise * rng.normal(size=(n_trials, len(NAMES), len(TIMES)))
        for gain, latency in zip(gains, latencies, strict=True)
    ]
    return [Signals(1e-6 * own, 100.0, NAMES, TIMES[0]) for own in X], [y] * len(X)


def maps_of(X, y, kind="waveform", **traits):
    return gather_maps(
        (([own], codes) for own, codes in zip(X, y, strict=True)),
        np.arange(len(X)),
        np.arange(2),
        Cap.of(NAMES),
        plan_measure(kind, (0.0, 12.0) if kind == "waveform" else (8.0, 30.0), (), X),
        read_traits({name: pd.DataFrame(table) for name, table in traits.items()}),
    )


@pytest.fixture(scope="module")
def decoder():
    ages = {s: {"age": 1000 * latency - 250} for s, latency in enumerate(LATENCIES)}
    return Decoder("erp").fit(*people(), range(8), covariates=pd.DataFrame(ages).T)


def test_planted_strengths_and_latencies_are_found(decoder):
    table, responds = decoder.responses(), GAINS > 0
    assert table.attrs["unit"] == "µV"
    assert table["strength"].to_numpy() == pytest.approx(SIZE * GAINS, abs=0.1 * SIZE)
    assert table["clear"].tolist() == responds.tolist()
    assert table["latency"][responds].to_numpy() == pytest.approx(LATENCIES[responds], abs=0.008)
    assert table.loc[3, "strength_low"] < 0 < table.loc[3, "strength_high"]
    assert table.loc[3].filter(regex="latency|delay").isna().all()


def test_latency_follows_age(decoder):
    row = decoder.response_effects().set_index("measure").loc["latency"]
    assert (row["term"], row["unit"], row["n_subjects"], row["clear"]) == ("age", "s", 7, True)
    assert row["value"] == pytest.approx(0.001, rel=0.15)


def test_a_saved_decoder_answers_alike(decoder, tmp_path):
    decoder.save(tmp_path / "cohort.bcimtl")
    loaded = bcimtl.load(tmp_path / "cohort.bcimtl")
    for method in "responses", "response_effects", "share_reaching":
        pd.testing.assert_frame_equal(getattr(loaded, method)(), getattr(decoder, method)())


@pytest.mark.parametrize("method", ["responses", "response_effects", "share_reaching"])
def test_only_a_cohorts_own_decoder_knows_its_people(decoder, method):
    for other, reason in (decoder.adapt(subject=1), "one person"), (decoder.for_sharing(), "shar"):
        assert other._fitted.model.forecast_.held_out is None
        with pytest.raises(InputError, match=reason):
            getattr(other, method)()


def test_the_decoders_share_is_that_of_people_with_a_response():
    gains = np.tile([3.0, 3, 0], 4)
    decoder = Decoder("erp").fit(*people(gains, [0.3] * 12, n_trials=120), range(12))
    row = decoder.share_reaching(0.8).iloc[0]
    assert row["share"] == pytest.approx(2 / 3, abs=0.08)
    assert 0.3 < row["low"] < 0.55


def test_groups_differ_as_in_welchs_test():
    groups = np.repeat(["control", "patient"], 8)
    gains = np.r_[np.linspace(0.8, 1.4, 8), np.linspace(0.4, 0.9, 8)]
    maps = maps_of(*people(gains, [0.3] * 16), subject_groups={"group": groups})
    row = response_effects(maps, reference="control").iloc[0]
    strengths = subject_responses(maps, True)["strength"]
    test = stats.ttest_ind(strengths[8:], strengths[:8], equal_var=False)
    assert (row["measure"], row["meaning"], row["clear"]) == ("strength", "patient - control", True)
    assert row["value"] == pytest.approx(-0.45 * SIZE, rel=0.15)
    assert [row["low"], row["high"]] == pytest.approx(test.confidence_interval(0.9), rel=0.02)


def test_an_unusable_covariate_is_named_but_few_latencies_are_only_noted():
    X, y = people([1, 1, 1, 1, 0, 0, 0, 0])
    maps = maps_of(X, y, covariates={"site": [1] * 8, "treated": [0] * 4 + [1] * 4})
    with pytest.raises(InputError, match="'site' is constant"):
        response_effects(maps)
    table = response_effects(maps, terms=["treated"])
    assert table["measure"].tolist() == ["strength"]
    assert "4 subjects who have a latency" in table.attrs["notes"][0]
    assert response_effects(maps_of(X, y)).empty


def test_a_cohort_of_noise_shows_no_strength():
    tables = [
        subject_responses(maps_of(*people([0] * 8, seed=seed, n_trials=24)), has_peak=True)
        for seed in range(20)
    ]
    table = pd.concat(tables)
    assert ((table["strength_low"] < 0) & (table["strength_high"] > 0)).mean() > 0.87
    assert table["delay"].notna().mean() < 0.06
    assert abs(table["strength"].mean()) < 0.25 * table["strength"].std()


def test_a_smaller_cap_another_unit_and_few_trials():
    X, y = people([1] * 8, [0.3] * 8)
    X[0] = X[0].pick(["Cz", "Pz"])
    X[1] = replace(X[1], data=1e6 * X[1].data)
    X[2], y[2] = replace(X[2], data=X[2].data[:12]), y[2][:12]
    X[3], y[3] = replace(X[3], data=X[3].data[:6]), y[3][:6]
    table = subject_responses(maps_of(X, y), has_peak=True)
    assert table["strength"].drop(3).to_numpy() == pytest.approx(SIZE, rel=0.15)
    assert np.isnan(table.loc[3, "strength"])
    assert "Subject 3 has no strength" in table.attrs["notes"][-1]
    with pytest.raises(InputError, match="two subjects who have at least 3 trials"):
        subject_responses(maps_of(X[2:4], y[2:4]), has_peak=True)


def test_a_rhythm_has_a_strength_in_decibels_and_no_latency():
    X, y = people([0] * 8, n_trials=96)
    losses = GAINS[:, None] * [0, 6, 6, 0]
    X = [
        replace(own, data=own.data * 10 ** (-y[0][:, None] * loss / 20)[..., None])
        for own, loss in zip(X, losses, strict=True)
    ]
    table = subject_responses(maps_of(X, y, "spectrogram"), has_peak=False)
    assert table.attrs["unit"] == "dB"
    assert table["strength"].to_numpy() == pytest.approx(GAINS * 3 / np.sqrt(2), abs=0.4)
    assert table.filter(regex="latency|delay").isna().all(axis=None)


@pytest.mark.parametrize("height", [0, 8])
def test_intervals_cover_a_peak_in_smooth_noise(height):
    rng, lags, rows = np.random.default_rng(0), np.arange(-12, 13) / 100, []
    for delay in rng.normal(0, 0.03, 300):
        noise = 9 * gaussian_filter1d(rng.normal(size=(8, 75)), 3)[:, 25:50]
        peak = height * np.exp(-(((lags - delay) / 0.08) ** 2))
        strength, _, found = strength_and_delay(peak + noise, lags)
        covers = strength.low <= height <= strength.high, found.low <= delay <= found.high
        rows.append((strength.value - height, *covers))
    bias, strengths, delays = np.mean(rows, axis=0)
    assert abs(bias) < 0.25  # The highest point of this noise lies about 1 above zero.
    assert 0.85 < strengths < 0.98
    assert 0.84 < delays < 0.96 if height else delays < 0.04


def test_a_code_modulated_response_has_a_strength_but_no_latency():
    simulation = FlickerSimulation(paradigm="cvep", n_subjects=5, n_targets=4, amplitude=1)
    X = [simulation.trials(subject) for subject in range(5)]
    decoder = Decoder("cvep", **simulation.stimuli).fit(X, [x.table["label"] for x in X], range(5))
    table = decoder.responses()
    assert table["clear"].all()
    assert table.filter(regex="latency|delay").isna().all(axis=None)
    assert decoder.share_reaching(0.8)["share"].item() > 0.7
