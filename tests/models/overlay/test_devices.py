"""The GPU path. Without a GPU it runs on a stand-in that is as strict about where tensors lie."""

import gc
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from bcimtl import InputError, OverlayClassifier, OverlayRegressor
from bcimtl.models.base import Fold
from bcimtl.models.overlay import memory, settings
from bcimtl.sampling import devices, hierarchy, hmc

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
aten, AWAY = torch.ops.aten, torch.device("meta")

rng = np.random.default_rng(0)
SUBJECTS = np.repeat([0, 1, 2, 3], [3, 5, 4, 4])
GROUPS = SUBJECTS // 2
SHORT = {"hidden": 2, "n_warmup": 6, "n_draws": 4, "n_chains": 2, "random_state": 0}
CASES = {
    "span": (OverlayClassifier(**SHORT), rng.normal(size=(16, 14)), np.arange(16) % 2),
    "softmax": (
        OverlayClassifier(common_output=True, **SHORT),
        rng.normal(size=(16, 2)),
        np.arange(16) % 3,
    ),
    "noise": (OverlayRegressor(**SHORT), rng.normal(size=(16, 2)), rng.normal(size=16)),
}


class Away(torch.Tensor):
    """A CPU tensor that claims to lie on another device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        self = cls._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=AWAY
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise AssertionError("used outside the stand-in")


class FromLists(TorchFunctionMode):
    """These two factories bypass dispatch."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == AWAY:
            return func(*args, **kwargs | {"device": "cpu"}).to(AWAY)
        return func(*args, **kwargs)


class StandIn(TorchDispatchMode):
    """Refuses mixed devices, counts reads by the host, and records work as a CUDA graph does."""

    n_reads, tape = 0, None

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if (parts := self.decomposed(func, args, kwargs)) is not NotImplemented:
            return parts
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        away = any(isinstance(x, Away) for x in tensors)
        assert not away or all(isinstance(x, Away) or x.ndim == 0 for x in tensors), func
        lands_away = kwargs["device"] == AWAY if kwargs.get("device") else away
        if kwargs.get("device"):
            kwargs["device"] = torch.device("cpu")
        wrappers = {id(x.inner): x for x in tensors if isinstance(x, Away)}
        args, kwargs = tree_map_only(Away, lambda x: x.inner, (args, kwargs))
        result = func(*args, **kwargs)
        self.n_reads += away and (not lands_away or func is aten._local_scalar_dense.default)
        if self.tape is not None and not func.is_view:
            self.tape.append((func, args, kwargs, result))
        if not lands_away:
            return result
        return tree_map_only(
            torch.Tensor, lambda x: wrappers[id(x)] if id(x) in wrappers else Away(x), result
        )

    def decomposed(self, func, args, kwargs):
        with self:
            return func.decompose(*args, **kwargs)

    def record(self, work, device):
        if device != AWAY:
            return None
        self.tape = tape = []
        work()
        self.tape = None

        def replay():
            for func, args, kwargs, result in tape:
                result.copy_(func(*args, **kwargs))

        return replay


@contextmanager
def stand_in(monkeypatch):
    mode, integrate = StandIn(), hmc.integrate

    def watched(*args):
        before = mode.n_reads
        integrate(*args)
        assert mode.n_reads == before, "the host waited for the device within a trajectory"

    monkeypatch.setattr(hmc, "integrate", watched)
    monkeypatch.setattr(hierarchy, "record", mode.record)
    monkeypatch.setattr(settings, "check_device", lambda name: "meta")
    monkeypatch.setattr(memory, "total_memory", lambda device: 1e9)
    with FromLists(), mode:
        yield
    assert mode.n_reads > 0


def predictions(model, X, y):
    model.fit(X, y, SUBJECTS, subject_groups=GROUPS)
    (fold,) = model.predict_folds([Fold(X, y, SUBJECTS, X[::2], SUBJECTS[::2], seed=1)])
    return np.concatenate([model.predict_draws(X, SUBJECTS).ravel(), fold.values.ravel()])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("device", ["stand-in", "cuda"])
def test_another_device_gives_the_cpus_draws(case, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    model, X, y = CASES[case]
    expected = predictions(model.set_params(device="cpu"), X, y)
    with stand_in(monkeypatch) if device == "stand-in" else nullcontext():
        found = predictions(model.set_params(device="cuda"), X, y)
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.parametrize(
    ("device", "message"), [("cuda", "Use device 'cpu'"), ("cuda:3", "PyTorch"), ("gpu", "must be")]
)
def test_a_device_that_is_not_there_is_refused(device, message, monkeypatch):
    monkeypatch.setattr(devices.torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match=message):
        OverlayClassifier(device=device).fit([[0.0], [1.0]], [0, 1])


@pytest.mark.parametrize(("device", "expected"), [("cuda", 16), ("cuda:0", 8), ("cuda:1", 16)])
def test_a_gpu_without_an_index_has_the_memory_of_the_current_one(device, expected, monkeypatch):
    gpus = [SimpleNamespace(total_memory=size) for size in (8, 16)]
    cuda = devices.torch.cuda
    monkeypatch.setattr(cuda, "_lazy_init", lambda: None)
    monkeypatch.setattr(cuda, "is_available", lambda: True)
    monkeypatch.setattr(cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(cuda, "current_device", lambda: 1)
    monkeypatch.setattr(cuda, "_get_device_properties", gpus.__getitem__, raising=False)
    assert devices.total_memory(device) == expected


def test_a_model_too_large_for_memory_is_refused_before_it_is_built():
    X, subjects = np.zeros((4000, 2)), np.arange(4000) // 2
    with pytest.raises(InputError, match=r"weights and needs about [\d,]+ GB"):
        OverlayClassifier((4096, 4096)).fit(X, np.arange(4000) % 2, subjects)


def test_a_finished_batch_is_freed_without_waiting_for_the_cycle_collector(make_target):
    gc.disable()
    try:
        target = make_target(OverlayRegressor(), *CASES["noise"][1:], SUBJECTS)[0]
        hierarchy = target.hierarchy
        references = [weakref.ref(part) for part in (target, hierarchy, hierarchy.tree)]
        del target, hierarchy
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize(("n_trials", "expected"), [(16, 1), (20_000, 3)])
def test_a_fit_takes_the_threads_that_suit_it_and_gives_them_back(n_trials, expected, monkeypatch):
    seen, integrate, before = set(), hmc.integrate, torch.get_num_threads()
    monkeypatch.setattr(
        hmc, "integrate", lambda *args: (seen.add(torch.get_num_threads()), integrate(*args))
    )
    torch.set_num_threads(3)
    try:
        X = np.linspace(0, 1, n_trials)[:, None]
        OverlayClassifier(n_warmup=0, n_draws=1).fit(X, np.arange(n_trials) % 2)
        assert (seen, torch.get_num_threads()) == ({expected}, 3)
    finally:
        torch.set_num_threads(before)
