import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bcimtl

PREDICT = """
import sys, numpy, bcimtl
folder = sys.argv[1]
model = bcimtl.load(folder + "/model")
numpy.save(folder + "/out.npy", model.predict_proba(numpy.load(folder + "/X.npy")))
assert "torch" not in sys.modules
"""


def test_a_reloaded_decoder_predicts_and_adapts_identically(decoder, newcomer, tmp_path):
    calibration, test = newcomer
    for model in decoder, decoder.adapt(calibration.epochs[:8], calibration.y[:8]):
        model.save(tmp_path / "model")
        both = [
            each.adapt(calibration.epochs[8:], calibration.y[8:])
            for each in (model, bcimtl.load(tmp_path / "model"))
        ]
        assert np.array_equal(*(each.predict_proba(test.epochs) for each in both))
        assert both[0].patterns().equals(both[1].patterns())


def test_a_new_process_predicts_identically(lab, tmp_path):
    person = lab.simulate("motor-imagery", 100)
    personal = lab.decoder("motor-imagery").adapt(person.epochs[:8], person.y[:8])
    personal.save(tmp_path / "model")
    np.save(tmp_path / "X.npy", person.epochs.get_data())
    subprocess.run([sys.executable, "-c", PREDICT, tmp_path], check=True)
    assert np.array_equal(np.load(tmp_path / "out.npy"), personal.predict_proba(person.epochs))


def test_a_cohort_s_file_does_not_grow_with_its_trials(lab, paradigm, decoder, tmp_path):
    decoder.save(tmp_path / "many")
    lab.fit_on([lab.simulate(paradigm, seed, 24) for seed in range(4)], paradigm).save(
        tmp_path / "few"
    )
    many, few = ((tmp_path / name).stat().st_size for name in ("many", "few"))
    assert many < 1.1 * few


def saved(model, folder):
    """The text of a model's file, and its arrays of real or complex numbers."""
    model.save(folder / "model")
    with zipfile.ZipFile(folder / "model") as archive:
        names = [name for name in archive.namelist() if name.endswith("npy")]
        arrays, text = [np.load(archive.open(n)) for n in names], archive.read("model.json")
    text = text.decode() + str([each.tolist() for each in arrays if each.dtype.kind == "U"])
    return text, [each for each in arrays if each.dtype.kind in "fc"]


def fingerprints(arrays):
    """Pairs of neighbouring numbers that are not round, which two arrays share only as copies."""
    values = np.concatenate([each.real.ravel() for each in arrays]).astype(float)
    values = values[np.isfinite(values) & (values != values.round(4))]
    return set(zip(values.tolist(), values[1:].tolist(), strict=False))


@pytest.mark.parametrize("paradigm", ["motor-imagery", "erp"])
def test_a_personal_file_holds_nobody_else(decoder, newcomer, tmp_path):
    models = {
        "cohort": decoder,
        "shared": decoder.for_sharing(),
        "S1": decoder.adapt(subject="S1"),
        "S2": decoder.adapt(subject="S2"),
        "new": decoder.adapt(newcomer[0].epochs, newcomer[0].y),
        "replayed": decoder.replay(newcomer[0][:4].epochs).decoder,
    }
    texts, numbers = {}, {}
    for name, model in models.items():
        texts[name], arrays = saved(model, tmp_path)
        numbers[name] = fingerprints(arrays)
    of_members = numbers["cohort"] - numbers["shared"]
    for name in "S1", "S2":  # The search finds people where they belong.
        assert len(numbers[name] & of_members) > 100
        assert name in texts[name]
    n_alike = len(decoder.classes_) ** 2  # People with the same counts have the same contrast axes.
    assert len(numbers["S1"] & numbers["S2"] & of_members) < n_alike
    assert "S2" not in texts["S1"]
    for name in "new", "replayed":
        assert len(numbers[name] & of_members) < n_alike
        assert not any(member in texts[name] for member in decoder.subjects_)


@pytest.mark.parametrize("paradigm", ["motor-imagery", "mental-task"])
def test_a_file_for_rhythms_holds_covariances_and_no_recording(decoder, newcomer, tmp_path):
    person = newcomer[0]
    signs = np.random.default_rng(0).choice([-1, 1], (len(person.y), 1, 1))
    # A trial and its negative have the same covariances, but any copy of their samples differs.
    first, second = (
        saved(decoder.adapt(each.epochs, each.y), tmp_path)[1]
        for each in (person, person.changed(lambda x: signs * x))
    )
    for one, other in zip(first, second, strict=True):
        assert_allclose(one, other, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("paradigm", ["erp"])
def test_a_file_for_erps_holds_the_waveforms_below_14_hz(decoder, newcomer, tmp_path):
    person = newcomer[0]
    times = person.epochs.times

    def by_trial(frequency):
        burst = 3e-6 * np.hanning(len(times)) * np.sin(2 * np.pi * frequency * times)
        changed = person.changed(lambda x: x + burst)
        arrays = saved(decoder.adapt(changed.epochs, changed.y), tmp_path)[1]
        own = [each.ravel() for each in arrays if each.shape[:1] == (len(person.y),)]
        return np.concatenate(own)

    plain, slow, fast = map(by_trial, (0, 6, 20))
    assert np.linalg.norm(fast - plain) < 0.05 * np.linalg.norm(slow - plain)
