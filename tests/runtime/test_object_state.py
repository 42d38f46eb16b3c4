"""Accumulators that are saved and restored go on as if they had not been."""

import numpy as np
import pytest
import torch

from lightning_uq.metrics.collection import StandardMetrics
from lightning_uq.metrics.disagreement import Design
from lightning_uq.results.item_arrays import ItemArrays
from lightning_uq.results.summary import ROWS_AT_A_TIME, Summariser
from lightning_uq.runtime.files.object_state import restored, state_of
from lightning_uq.runtime.files.tensors import load_tensors, save_tensors

CLASSES = ("a", "b")


def through_a_file(tmp_path, value, fresh=None):
    save_tensors(state_of(value), tmp_path / "state.pt")
    return restored(load_tensors(tmp_path / "state.pt"), fresh)


def new_accumulators():
    return {"metrics": StandardMetrics(CLASSES, each_class=True), "summary": Summariser(CLASSES)}


def add(accumulators, count):
    rng = np.random.default_rng(count)
    probs, label = rng.dirichlet([1, 1], count), rng.integers(2, size=count)
    accumulators["metrics"].update(torch.from_numpy(probs), torch.from_numpy(label))
    parts = rng.random((2, count)) / 4
    accumulators["summary"].add(ItemArrays(probs, label, probs.argmax(1), np.arange(count), *parts))


def test_metrics_that_have_grown_to_their_full_size(tmp_path):
    whole = new_accumulators()
    add(whole, ROWS_AT_A_TIME)
    add(whole, 10)
    resumed = through_a_file(tmp_path, whole, new_accumulators())
    for each in (whole, resumed):
        add(each, 500)
    assert resumed["metrics"].compute() == whole["metrics"].compute()
    assert resumed["summary"].result() == whole["summary"].result()


def test_an_object_is_made_where_there_is_no_fresh_one(tmp_path):
    design = Design(["x", "x", "y"], [0, 1, 2])
    np.testing.assert_equal(vars(through_a_file(tmp_path, design)), vars(design))


def test_no_class_of_another_package_is_made():
    with pytest.raises(TypeError, match="no class of this package"):
        restored(("object", "fractions", "Fraction", ("dict", [])))
