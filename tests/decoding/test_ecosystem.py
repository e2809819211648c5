"""The Decoder inside scikit-learn and MOABB."""

import numpy as np
import pytest
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bcimtl import Decoder, InputError, cross_validate


def test_one_person_in_plain_cross_validation(lab):
    person = lab.simulate("erp", 0, 96)
    for X, decoder in (
        (person.epochs, Decoder("erp")),
        (person.epochs.get_data(), Decoder("erp", sfreq=128)),
    ):
        scores = cross_val_score(decoder, X, person.y, cv=2, scoring="roc_auc", error_score="raise")
        assert scores.min() > 0.8


def test_subjects_are_left_out_by_cross_validate(lab):
    people = [lab.simulate("ssvep", seed, 30) for seed in range(3)]
    epochs, labels = [each.epochs for each in people], [each.y for each in people]
    results = cross_validate(
        lab.unfitted("ssvep"), epochs, labels, ["a", "b", "c"], cv=LeaveOneGroupOut()
    )
    left_out = lab.fit_on(people[1:], "ssvep").score(epochs[0], labels[0])
    assert results["test_score"][0] == left_out > 0.6


def test_a_pipeline_routes_subjects_to_the_decoder(lab):
    people = [lab.simulate("ssvep", seed, 30) for seed in range(2)]
    X = np.concatenate([each.epochs.get_data() for each in people])
    y, ids = np.concatenate([each.y for each in people]), np.repeat([7, 8], 30)
    decoder = lab.unfitted("ssvep", sfreq=128)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(FunctionTransformer(np.negative), clone(decoder))
        routed = pipeline.fit(X, y, subjects=ids).predict_proba(X, subjects=ids)
    assert np.allclose(routed, decoder.fit(X, y, ids).predict_proba(X, ids))


def test_pyriemann_s_transformers_serve_as_features_but_are_not_saved(lab, tmp_path):
    people = [lab.simulate("motor-imagery", seed, 48) for seed in range(4)]
    decoder = lab.fit_on(people[:3], features=make_pipeline(Covariances("oas"), TangentSpace()))
    new = people[3]
    assert decoder.adapt(new.epochs[:16], new.y[:16]).score(new.epochs[16:], new.y[16:]) > 0.7
    with pytest.raises(InputError, match="Pipeline cannot be saved"):
        decoder.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_target_under_moabb_s_names_equals_adapting(lab):
    people = [lab.simulate("ssvep", seed, 30) for seed in range(3)]
    new, cohort = people[2], ([p.epochs for p in people[:2]], [p.y for p in people[:2]], [0, 1])
    decoder = lab.unfitted("ssvep")
    target = {"X_target_labeled": new.epochs[:1], "y_target_labeled": new.y[:1]}
    at_once = clone(decoder).fit(*cohort, **target, X_target_unlabeled=new.epochs[1:9])
    stepwise = decoder.fit(*cohort).adapt(new.epochs[:1], new.y[:1]).adapt(new.epochs[1:9])
    assert np.array_equal(at_once.predict_proba(new.epochs), stepwise.predict_proba(new.epochs))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["train_and_target_labeled_20p", "train_and_target_unlabeled_20p"])
def test_moabb_s_cross_subject_evaluation_calibrates(mode, tmp_path, monkeypatch):
    pytest.importorskip("moabb")
    from moabb.datasets.fake import FakeDataset
    from moabb.evaluations import CrossSubjectEvaluation
    from moabb.paradigms import LeftRightImagery

    sizes, adapt = [], Decoder.adapt
    monkeypatch.setattr(
        Decoder, "adapt", lambda self, X, *y: sizes.append(len(X)) or adapt(self, X, *y)
    )
    monkeypatch.setenv("MNE_DATA", str(tmp_path))
    data = FakeDataset(
        ["left_hand", "right_hand"], n_sessions=1, n_runs=1, n_subjects=3, n_events=20, seed=0
    )
    evaluation = CrossSubjectEvaluation(
        paradigm=LeftRightImagery(),
        datasets=[data],
        cs_mode=mode,
        hdf5_path=tmp_path,
        overwrite=True,
    )
    results = evaluation.process({"bcimtl": Decoder("motor-imagery", sfreq=128)})
    assert len(results) == 3
    assert results["score"].between(0, 1).all()
    assert sizes == [4, 4, 4]
