"""Patterns, spectra and time courses against what was simulated."""

import numpy as np
import pytest


def common(table, label, axis):
    rows = table[(table["part"] == "common") & (table["class"] == label)]
    return rows.set_index(axis)["value"]


def test_imagery_shows_the_rhythm_s_place_band_and_time(lab):
    decoder = lab.decoder("motor-imagery")
    pattern = common(decoder.patterns(), "left", "channel")
    assert (pattern.idxmin(), pattern.idxmax()) == ("C4", "C3")
    assert common(decoder.spectra(), "left", "frequency").abs().idxmax() == pytest.approx(10, abs=1)
    course = common(decoder.time_courses(), "left", "time").abs()
    assert course.iloc[0] > 4 * course.iloc[-1]

    person = lab.simulate("motor-imagery", 0)
    early = (
        person.epochs.copy().filter(8, 12, method="iir", verbose="error").get_data("C4", tmax=0.67)
    )
    measured = 5 * np.log10(early[person.y == "left"].var() / early[person.y == "right"].var())
    assert pattern["C4"] == pytest.approx(measured, rel=0.4)


def test_an_erp_s_pattern_is_its_source_and_not_the_filter(lab):
    decoder = lab.decoder("erp")
    pattern = common(decoder.patterns(), "target", "channel")
    assert np.corrcoef(pattern, 0.5 + (pattern.index == "Pz"))[0, 1] > 0.9
    assert pattern.min() > 0
    assert common(decoder.time_courses(), "target", "time").idxmax() == pytest.approx(
        0.35, abs=0.03
    )


def test_ssvep_learns_which_rate_is_whose(lab):
    decoder = lab.decoder("ssvep")
    peaks = {
        label: common(decoder.spectra(), label, "frequency").idxmax() for label in ("fast", "slow")
    }
    assert peaks == {"fast": 17, "slow": 11}
    assert common(decoder.patterns(), "fast", "channel").idxmax() == "Pz"
    assert decoder.time_courses().empty


def test_a_departure_belongs_to_the_subject_who_departs(lab):
    people = [lab.simulate("motor-imagery", seed, strength=seed < 3) for seed in range(4)]
    own = lab.fit_on(people).patterns().query("part == 'own' and `class` == 'left'")
    at_peak = own[own["channel"] == "C4"].set_index("subject")["value"]
    assert at_peak.idxmax() == "S3"
    assert at_peak["S3"] > 1
