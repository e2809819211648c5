"""Confounds and findings that could be the eyes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bcimtl import Decoder
from bcimtl.data import Signals
from bcimtl.effects.cautions import association, confounds, eye_cautions, setups

CAP = ["Fp1", "Fz", "C3", "Cz", "C4", "P3", "Pz", "P4", "O1", "O2"]
GROUPS = pd.DataFrame({"group": ["patient"] * 10 + ["control"] * 10})


def causes(cautions):
    return [(each.term, each.cause) for each in cautions]


def test_a_group_is_confounded_with_what_follows_it_and_with_nothing_else():
    groups = GROUPS.assign(site=[1] * 9 + [2] * 11, sex=["f", "m"] * 10)
    covariates = pd.DataFrame({"age": np.r_[60:70, 30:40], "height": np.tile([1, 2, 3, 4, 5], 4)})
    setup = setups([CAP] * 10 + [CAP[:6]] * 10, [250, 250, 500, 500] * 5)
    found = confounds(groups, covariates, setup)
    assert [c for term, c in causes(found) if term == "group"] == ["site", "age", "cap"]
    assert not {"sex", "height", "sampling rate"} & {*np.ravel(causes(found))}
    assert "9 of 10 in “patient” have “1”, 10 of 10 in “control” have “2”" in found[0].text
    assert "in “patient” the mean age is 64.5" in found[1].text


def test_a_few_lost_channels_make_no_other_cap():
    worn = [[name for name in CAP if name != lost] for lost in CAP] + [CAP[:4], CAP[:4], CAP[5:9]]
    caps = setups([CAP, CAP, *worn], [100] * 15)["cap"].tolist()
    assert caps == ["10 channels"] * 12 + ["4 channels"] * 2 + ["4 channels (set 2)"]


def test_labels_of_one_subject_each_and_unknown_values_confound_nothing():
    assert not association(GROUPS["group"], pd.Series(list("abcdefghijklmnopqrst")))
    assert not association(GROUPS["group"], pd.Series([np.nan] * 10 + list(range(10))))
    assert not confounds(GROUPS, pd.DataFrame({"dose": [1.0] * 20, "none": np.nan}))


@given(st.integers(0, 10**6), st.integers(6, 30), st.floats(0, 1.5))
def test_association_agrees_with_scipys_tests(seed, n, slope):
    rng, labels = np.random.default_rng(seed), np.arange(n) % 3
    x = rng.normal(size=n) + slope * labels
    y = rng.normal(size=n) + slope * x
    r, p = stats.pearsonr(x, y)
    assert bool(association(pd.Series(x), pd.Series(y))) == (r**2 >= 0.25 and p < 0.05)
    f, p = stats.f_oneway(*(x[labels == each] for each in range(3)))
    is_confounded = 2 * f / (2 * f + n - 3) >= 0.25 and p < 0.05
    assert bool(association(pd.Series(x), pd.Series(labels.astype(str)))) == is_confounded


@pytest.mark.parametrize(
    ("channel", "frequency", "value", "is_suspect"),
    [
        ("F8", np.nan, -5, True),
        ("EEG FP1-REF", 4, 5, True),
        ("F8", 12, 5, False),  # too fast
        ("Fp1", np.nan, -1, False),  # the far side of a parietal source
        ("Fz", np.nan, 5, False),
        ("HEOG", 12, 1, True),
    ],
)
def test_only_findings_like_those_of_the_eyes_are_doubted(channel, frequency, value, is_suspect):
    table = pd.DataFrame({"channel": ["Pz", channel], "value": [4, value], "clear": True})
    table = table.assign(term="age", frequency=frequency, time=0.3, **{"class": "a"})
    assert causes(eye_cautions(table)) == [("age", "eyes")] * is_suspect
    assert not eye_cautions(table.assign(clear=[True, False]))
    noisy = table[:1].assign(channel="Cz", value=50, clear=False)
    assert eye_cautions(pd.concat([table, noisy], ignore_index=True)) == eye_cautions(table)


def test_a_decoder_gives_the_cautions_of_its_cohort():
    rng, y, epochs = np.random.default_rng(0), np.tile(["a", "b"], 8), []
    for sfreq in [50] * 6 + [100] * 6:
        X = rng.normal(size=(16, 4, sfreq // 2))
        X[y == "a", 0] += 3 * np.hanning(sfreq // 2)
        epochs.append(Signals(X, sfreq, CAP[:4], 0.0))
    groups = {subject: "young" if subject < 6 else "old" for subject in range(12)}
    decoder = Decoder("erp").fit(epochs, [y] * 12, range(12), subject_groups=groups)
    found = decoder.effect_cautions()[["term", "cause"]].to_numpy().tolist()
    assert found == [["group", "sampling rate"], ["common", "eyes"]]
