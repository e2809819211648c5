import subprocess
import sys
import zipfile

import numpy as np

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


def test_a_personal_file_holds_no_recording_and_nobody_else(decoder, newcomer, tmp_path):
    calibration = newcomer[0]
    decoder.adapt(calibration.epochs, calibration.y).save(tmp_path / "model")
    n_times = len(calibration.epochs.times)
    with zipfile.ZipFile(tmp_path / "model") as archive:
        arrays = [
            np.load(archive.open(name)) for name in archive.namelist() if name.endswith("npy")
        ]
    by_trial = [each for each in arrays if each.ndim > 2 and len(each) == 24]
    assert by_trial
    assert all(n_times not in each.shape for each in by_trial)
    assert not any("S1" in each for each in arrays if each.dtype.kind == "U")
