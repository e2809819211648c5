"""`Decoder.effects` on cohorts whose truth is known."""

from pathlib import Path

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bcimtl
from bcimtl import Decoder, InputError, MultitaskDiscriminant
from bcimtl.features import BandPower

COLUMNS = ["term", "class", "channel", "frequency", "time", "value", "low", "high", "clear"]
CHANNELS, TIMES = ["Fz", "C3", "Cz", "C4", "Pz", "Oz"], np.arange(-10, 60) / 100
N = 12
AGES, GROUPS = np.linspace(20, 64, N), np.array(["control", "patient", "control"] * 4)
Y = np.array(["other", "other", "target"] * 8)


def people():
    """At Pz and 0.3 s, targets have 5 µV more, plus 0.1 a year. At Fz, patients' have 4 more."""
    rng = np.random.default_rng(0)
    X = rng.normal(0, 1.5, (N, len(Y), len(CHANNELS), len(TIMES)))
    peak = np.exp(-0.5 * ((TIMES - 0.3) / 0.015) ** 2)  # The Decoder's band would halve it.
    for own, age, group in zip(X, AGES, GROUPS, strict=True):
        own[Y == "target", 4] += (5 + 0.1 * (age - AGES.mean())) * peak
        own[Y == "target", 0] += 4 * (group == "patient") * peak
    return X


def as_epochs(X):
    info = mne.create_info(CHANNELS, 100.0, "eeg")
    return [mne.EpochsArray(1e-6 * own, info, tmin=-0.1, verbose="error") for own in X]


def fit(epochs, **traits):
    decoder = Decoder("erp", sfreq=100, ch_names=CHANNELS, tmin=-0.1)
    return decoder.fit(list(epochs), [Y] * len(epochs), range(len(epochs)), **traits)


@pytest.fixture(scope="module")
def cohort():
    covariates = pd.DataFrame({"age": AGES})
    return fit(as_epochs(people()), covariates=covariates, subject_groups=dict(enumerate(GROUPS)))


def cell(table, term, channel):
    """The row at the planted peak, of the last class."""
    return table.query("term == @term and channel == @channel and time == 0.3").iloc[-1]


def test_planted_values_are_read_in_microvolts_and_found_where_they_lie(cohort):
    table = cohort.effects(contrast=("target", "other"), reference="control", interval=0.99)
    assert set(table["unit"]) == {"µV"}
    for term, channel, planted in ("common", "Pz", 5), ("age", "Pz", 0.1), ("patient", "Fz", 4):
        row = cell(table, term, channel)
        assert row["low"] < planted < row["high"]
        assert row["clear"]
        assert row["value"] == pytest.approx(planted, rel=0.3)
    clear = table[table["clear"]]
    assert set(clear["channel"]) == {"Pz", "Fz"}
    assert clear["time"].between(0.25, 0.35).all()


def test_by_default_classes_and_groups_depart_from_their_means(cohort):
    table = cohort.effects()
    assert list(table)[:9] == COLUMNS
    assert table["frequency"].isna().all()
    assert list(table["term"].unique()) == ["common", "control", "patient", "age"]
    assert not table.duplicated(COLUMNS[:5]).any()
    assert ((table["low"] > 0) | (table["high"] < 0))[table["clear"]].all()
    differences = cohort.effects(contrast=("target", "other"), reference="control")
    for term, channel, share in ("common", "Pz", 1 / 2), ("patient", "Fz", 1 / 4):
        whole = cell(differences, term, channel)[["value", "low", "high"]].astype(float)
        assert_allclose(cell(table, term, channel)[whole.index].astype(float), share * whole, 1e-5)
    assert cell(table, "control", "Fz")["low"] == -cell(table, "patient", "Fz")["high"]
    assert_frame_equal(table, cohort.effects())


def test_arrays_keep_their_unit_and_a_subject_in_another_is_rescaled(cohort):
    X = people()
    X[3] *= 1e3
    decoder = fit(X)
    table, expected = decoder.effects(), cohort.effects(terms=[])
    assert set(table["unit"]) == {"input unit"}
    assert_allclose(table["value"], expected["value"], atol=1e-4)
    assert "Subject 3 seems to be in another unit" in decoder.effect_maps().notes[0]


def test_a_channel_that_people_lack_is_not_filled_in():
    X = people()
    X[0, :, 4] = 0
    epochs = as_epochs(X)
    epochs[1].drop_channels("Pz")
    epochs[2].info["bads"] = ["Pz"]
    row = cell(fit(epochs).effects(contrast=("target", "other")), "common", "Pz")
    at_peak = X[3:, :, 4, 40]
    expected = at_peak[:, Y == "target"].mean() - at_peak[:, Y == "other"].mean()
    assert row["n_subjects"] == N - 3
    assert row["value"] == pytest.approx(expected, abs=1e-4)


def test_sessions_merge_and_someone_without_a_class_is_left_out():
    X, labels = people()[:6], [Y] * 5 + [np.where(Y == "target", None, Y)]
    decoder = Decoder("erp", sfreq=100, ch_names=CHANNELS, tmin=-0.1)
    decoder.fit(list(X), labels, range(6), sessions=[np.arange(len(Y)) // 9] * 6)
    assert_allclose(decoder.effects()["value"], fit(X[:5]).effects()["value"], atol=1e-4)
    assert decoder.effect_maps().notes == ["Subject 5 is left out for lack of a class."]


def test_each_paradigm_shows_its_signal(decoder, paradigm):
    label, channel, sign, frequency, times = {
        "motor-imagery": ("left", "C4", -1, 10, (0, 1)),
        "mental-task": ("rest", "C3", -1, 10, (0, 1)),
        "erp": ("target", "Pz", 1, np.nan, (0.32, 0.38)),
        "ssvep": ("fast", "Pz", 1, 17, None),
    }[paradigm]
    table = decoder.effects()
    own = table[table["class"] == label]
    peak = own.loc[(sign * own["value"]).idxmax()]
    assert peak["channel"] == channel
    assert sign * peak["low"] > 0
    assert sign * peak["high"] > 0
    assert_allclose(peak["frequency"], frequency)
    assert times[0] < peak["time"] < times[1] if times else np.isnan(peak["time"])


def test_a_code_modulated_response_is_averaged_over_the_codes_cycles():
    codes, rng = {"a": "110010001010", "b": "100110110000"}, np.random.default_rng(0)
    waves = np.array([np.tile(np.repeat(list(map(int, code)), 2), 3) for code in codes.values()])
    X = rng.normal(0, 0.3, (3, 8, 2, 72)) + np.tile(waves, (4, 1))[:, None]
    decoder = Decoder("cvep", codes=codes, frame_rate=60, sfreq=120)
    found = decoder.fit(list(X), [["a", "b"] * 4] * 3, range(3)).effect_maps(contrast=("a", "b"))
    expected = (X[:, ::2] - X[:, 1::2]).reshape(-1, 2, 3, 24).mean(axis=(0, 2))
    assert_allclose(found.get().value[:, 0], expected, atol=1e-5)


def test_other_features_and_another_model_change_nothing(lab):
    others = {"features": BandPower(), "model": MultitaskDiscriminant()}
    decoder = lab.fit_on([lab.simulate("motor-imagery", seed) for seed in range(4)], **others)
    assert_frame_equal(decoder.effects(), lab.decoder("motor-imagery").effects())


def test_only_a_cohorts_file_holds_maps(cohort, tmp_path):
    cohort.save(tmp_path / "cohort.bcimtl")
    assert_frame_equal(bcimtl.load(tmp_path / "cohort.bcimtl").effects(), cohort.effects())
    released = Path(__file__).parents[1] / "storage/format_1/decoder-erp.cohort.bcimtl"
    for other, cause in [
        (cohort.adapt(subject=2), "one person's"),
        (cohort.for_sharing(), "made for sharing"),
        (Decoder.pretrained("left-right-imagery"), "pretrained"),
        (bcimtl.load(released), "saved by a release"),
    ]:
        assert vars(other).get("subject_maps_") is None
        with pytest.raises(InputError, match=cause):
            other.effects()


def test_fit_takes_a_constant_covariate_and_effects_name_it():
    covariates = {subject: {"age": AGES[subject], "dose": 2} for subject in range(6)}
    decoder = fit(people()[:6], covariates=covariates)
    with pytest.raises(InputError, match="'dose' is constant"):
        decoder.effects()
    assert_frame_equal(decoder.effects(terms=["age"]), decoder.effects(skip_unusable=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contrast": ("target", "rest")}, "contrast has 'rest'"),
        ({"contrast": "target"}, "contrast must be two classes"),
        ({"reference": "healthy"}, "the groups are 'control', 'patient'"),
        ({"terms": ["aeg"]}, "Did you mean 'age'"),
        ({"interval": 90}, "interval must lie between 0 and 1"),
    ],
)
def test_a_wrong_option_is_named(cohort, options, message):
    with pytest.raises(InputError, match=message):
        cohort.effects(**options)


def test_findings_give_the_peak_and_the_extent(cohort):
    effects = cohort.effect_maps(contrast=("target", "other"), reference="control")
    found = effects.findings().query("term == 'patient'").iloc[0]
    assert found["channels"] == ["Fz"]
    assert 0.25 <= found["tmin"] <= 0.3 <= found["tmax"] <= 0.35
    assert found["value"] == effects.get("patient").value.max()


def test_mne_draws_the_maps_with_their_masks(cohort, lab):
    evoked, clear = cohort.effect_maps().to_evoked("common", "target")
    assert evoked.get_peak() == ("Pz", pytest.approx(0.3))
    assert clear[4, 40]
    assert evoked.data.max() == pytest.approx(2.5e-6, rel=0.1)
    evoked.plot_topomap([0.3], mask=clear, show=False)
    evoked.plot_image(mask=clear, show=False)

    for paradigm, label in ("motor-imagery", "left"), ("ssvep", "fast"):
        effects = lab.decoder(paradigm).effect_maps()
        tfr, clear = effects.to_tfr(label=label)
        assert_allclose(tfr.data, effects.get(label=label).value)
        tfr.plot("C4", mask=clear[4], show=False, verbose="error")
        tfr.plot_topomap(fmin=9, fmax=18, show=False)
    plt.close("all")
    with pytest.raises(InputError, match="to_tfr"):
        effects.to_evoked(label="fast")


@pytest.mark.slow
def test_imagining_a_hand_weakens_the_rhythms_of_the_opposite_hemisphere(data_dir):
    cohort = bcimtl.data.load_physionet(range(1, 21), path=data_dir)
    trials = [cohort.load(subject) for subject in cohort.subjects]
    decoder = Decoder().fit(trials, [each.table["label"] for each in trials], range(20))
    left = decoder.effects().query("`class` == 'left fist'")
    means = left.groupby(["channel", left["frequency"] > 13])["value"].mean()
    assert (means["C4"] < 0).all()
    assert (means["C3"] > means["C4"]).all()
    assert left.query("channel == 'C4' and value < 0")["clear"].any()
