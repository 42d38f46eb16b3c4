import h5py
import numpy as np
import pandas
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from lightning_uq import InputError
from lightning_uq.calibration import fit_conformal, fit_temperature
from lightning_uq.data import PARTICLE_CLASSES, write_events
from lightning_uq.experiment import calibrate, evaluate, fit, load_config, predict, scan, sweep
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.report.comparison import compare
from lightning_uq.report.figures.shifts import curves
from lightning_uq.report.tables.calibration import calibration_tables
from lightning_uq.results.prediction_formats import read_attributes
from lightning_uq.results.run_folder import find_runs
from tests.factories import read_predictions

LONGER = ["data.calibration_fraction=0.25", "trainer.max_epochs=8", "data.batch_size=8"]


@pytest.mark.slow
def test_each_fit_sees_only_its_own_events_and_predict_applies_it(
    trained, quick, small_store, tmp_path
):
    run, split = trained(*LONGER), build_data(load_config("mpv", [*quick, *LONGER])).split
    assert len(np.unique(np.concatenate(list(vars(split).values())))) == 60
    predict(run, small_store, tmp_path / "all.h5")
    rows = read_predictions(tmp_path / "all.h5")
    probs, label, event = rows["probs"], rows["label"], rows["event"]
    val, held, test = (
        np.isin(event, p) & (label >= 0) for p in (split.val, split.calibration, split.test)
    )

    temperature = fit_temperature(probs[val], label[val]).temperature
    assert run.metrics["temperature"]["value"] == pytest.approx(temperature, rel=1e-4)
    scaled = softmax(np.log(probs) / temperature, axis=1)
    np.testing.assert_allclose(rows["calibrated_probs"], scaled, atol=1e-4)
    nll = log_loss(label[test], scaled[test], labels=range(5))
    assert run.metrics["temperature"]["nll"] == pytest.approx(nll, rel=1e-4)

    sets = fit_conformal(probs[held], label[held], event=event[held])(probs)
    assert (rows["prediction_set"] != sets).sum() <= 1  # the item that sits on the threshold
    is_held = sets[np.arange(len(label)), label]
    coverage = np.mean([is_held[test & (event == each)].mean() for each in split.test])
    assert run.metrics["conformal"]["coverage"] == pytest.approx(coverage)
    assert run.metrics["conformal"]["guaranteed"]


def test_predict_and_evaluate_choose_among_the_saved_kinds(trained, small_store, tmp_path):
    run = trained(*LONGER)
    kind = ["conformal.score=aps", "conformal.per_class=true"]
    predict(run, small_store, tmp_path / "a.h5", [*kind, "calibration.scaling=vector"])
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file.attrs["scaling"], file.attrs["set_kind"]) == ("vector", "aps_per_class")
        tested = np.isin(file["event"][:], read_predictions(run.path / "predictions.h5")["event"])
        tested &= file["label"][:] >= 0
        label, sets = file["label"][tested], file["prediction_set"][:][tested]
        nll = log_loss(label, file["calibrated_probs"][:][tested], labels=range(5))
    assert nll == pytest.approx(run.metrics["vector"]["nll"], rel=1e-4)
    again = evaluate(run, kind)["conformal"]
    assert again["item_coverage"] == pytest.approx(sets[np.arange(len(label)), label].mean())
    with pytest.raises(InputError, match="`calibrate` fits the sets"):
        evaluate(run, ["conformal.level=0.8"])


@pytest.mark.slow
def test_another_level_is_another_run_of_the_same_network(quick, trainings, caplog):
    settings = [*quick, *LONGER]
    runs = [fit(load_config("mpv", [*settings, f"conformal.level={x}"])) for x in (0.9, 0.5, 0.99)]
    assert len(trainings) == 1
    sizes = [run.metrics["conformal"]["size"] for run in runs]
    assert sizes[1] < sizes[0] < sizes[2] == 5
    assert "15 events are too few for sets at a level of 0.99, which need 99" in caplog.text


@pytest.mark.slow
def test_calibrate_takes_new_events_and_refuses_used_ones(quick, multi_events, tmp_path, caplog):
    run = fit(load_config("mpv", [*quick, "data.calibration_fraction=0"]))
    assert not run.metrics["conformal"]["guaranteed"]
    assert "not guaranteed" in caplog.text
    write_events(tmp_path / "new.h5", multi_events[60:100])
    (again,) = calibrate(run, [tmp_path / "new.h5"], ["conformal.level=0.8"])
    sets = again.metrics["conformal"]
    assert (sets["guaranteed"], sets["events"], sets["level"]) == (True, 40, 0.8)
    assert evaluate(again) == again.metrics | {"seen_events": 0}
    tested = read_predictions(run.path / "predictions.h5")["event"][0]
    write_events(tmp_path / "leaky.h5", [multi_events[tested], *multi_events[60:70]])
    with pytest.raises(InputError, match=r"1 events of .* trained or tested"):
        calibrate(run, [tmp_path / "leaky.h5"])


@pytest.mark.slow
def test_new_events_are_remembered_and_a_test_folder_is_left_for_testing(
    trained, multi_events, tmp_path, caplog
):
    run = trained()
    write_events(tmp_path / "d/val/a.h5", multi_events[60:80])
    write_events(tmp_path / "d/test/b.h5", multi_events[80:90])
    calibrate(run, overrides=["conformal.level=0.7"])
    (again,) = calibrate(run, [tmp_path / "d"])
    assert (again.metrics["conformal"]["events"], again.metrics["conformal"]["level"]) == (20, 0.7)
    assert evaluate(run, [f"data.path={tmp_path / 'd'}"])["conformal"]["guaranteed"]
    assert not evaluate(run, [f"data.path={tmp_path / 'd/val'}"])["conformal"]["guaranteed"]
    assert "20 of these events fitted them" in caplog.text
    calibrate(run)
    assert "goes back to its own events" in caplog.text


@pytest.mark.parametrize("change", ["shift.energy_scale=0.9", "graph.scored=vertex_primaries"])
def test_other_conditions_carry_no_guarantee(trained, change):
    assert not evaluate(trained(), [change])["conformal"]["guaranteed"]


@pytest.mark.slow
def test_calibrations_are_kept_by_name_and_each_output_names_its_own(
    trained, multi_events, tmp_path
):
    run, events = trained(), tmp_path / "a.h5"
    write_events(events, multi_events[100:103])
    write_events(tmp_path / "new.h5", multi_events[60:80])

    def predicted(*words):
        predict(run, events, tmp_path / "p.h5", words)
        return read_attributes(tmp_path / "p.h5"), read_predictions(tmp_path / "p.h5")

    before, rows = predicted()
    calibrate(run, [tmp_path / "new.h5"], ["calibration.name=run3", "conformal.level=0.8"])
    after, other_rows = predicted()
    assert (before["calibration"], after["calibration"]) == ("first", "run3")
    assert before["calibration_digest"] != after["calibration_digest"]
    assert before["weights"] == after["weights"]
    assert (rows["prediction_set"] != other_rows["prediction_set"]).any()
    np.testing.assert_equal(predicted("calibration.name=first"), (before, rows))

    with pytest.raises(InputError, match="another calibration called RUN3"):
        calibrate(run, overrides=["calibration.name=RUN3"])
    with pytest.raises(InputError, match="It has: first, run3"):
        evaluate(run, ["calibration.name=run4"])
    assert evaluate(run, ["calibration.name=first"])["conformal"] == run.metrics["conformal"]
    assert predicted()[0] == after


def test_a_level_that_a_calibration_overrides_gets_a_warning(trained, quick, caplog):
    run = trained()
    calibrate(run, overrides=["conformal.level=0.8"])
    fit(load_config("mpv", [*quick, "conformal.level=0.9"]))
    assert "refit1, overrides conformal.level=0.9 with 0.8" in caplog.text
    calibrate(run, overrides=["conformal.level=0.9"])
    caplog.clear()
    assert fit(load_config("mpv", quick)).metrics == run.metrics
    assert "overrides" not in caplog.text
    assert {path.stem for path in run.path.glob("calibrations/*")} == {"first", "refit1"}


def test_a_class_that_was_left_out_is_in_no_set(trained, small_store, tmp_path):
    run = trained(*LONGER, "data.leave_out=pion")
    predict(run, small_store, tmp_path / "a.h5", ["conformal.per_class=true"])
    sets = read_predictions(tmp_path / "a.h5")["prediction_set"]
    assert sets.any(axis=0).tolist() == [True, True, True, False, True]


@pytest.mark.slow
def test_another_level_outdates_a_scans_coverage_and_is_not_averaged_in(quick, tmp_path):
    words = [*quick, *LONGER, "method=deterministic", "seed=[0,1]"]
    first = tmp_path / "out" / sweep("mpv", words).rows[0].folders[0]
    scan(first, ["shift.energy_scale=0.9"])

    def coverages():
        (plot,) = curves(compare(find_runs(tmp_path / "out").runs)[0])
        return np.array([record["coverage"] for record in plot.records])

    assert (coverages() > 0.5).all()
    calibrate(first, overrides=["conformal.level=0.5"])
    assert np.isnan(coverages()).all()
    assert sweep("mpv", words).records()[0]["conformal_coverage"] is None


@pytest.mark.slow
def test_sets_are_also_fitted_above_the_accuracy(quick, multi_events, tmp_path):
    run = fit(load_config("mpv", [*quick, *LONGER]))
    write_events(tmp_path / "new.h5", multi_events[60:100])

    def table():
        (comparison,) = compare(find_runs(run.path).runs)
        return next(each for each in calibration_tables(comparison) if each.name == "conformal")

    calibrate(run, overrides=["conformal.level=0.01"])
    assert "15 events are too few for sets above the accuracy, at 0.95" in table().caption
    calibrate(run, [tmp_path / "new.h5"])
    predict(run, tmp_path / "new.h5", tmp_path / "held.h5")
    held, test = map(read_predictions, (tmp_path / "held.h5", run.path / "predictions.h5"))
    sets = fit_conformal(held["probs"], held["label"], level=0.95, event=held["event"])
    is_held = sets(test["probs"])[np.arange(len(test["label"])), test["label"]]
    items = pandas.DataFrame({"held": is_held, "label": test["label"], "event": test["event"]})
    by_event = items[items.label >= 0].groupby(["label", "event"]).held.mean()
    by_class = by_event.groupby("label").agg(["mean", "sem"]).sort_values("mean", kind="stable")
    (found,) = (x for x in table().records if (x["level"], x["sets"]) == (0.95, "LAC"))
    assert found["worst_class"] == PARTICLE_CLASSES[by_class.index[0]]
    worst = [found["worst_coverage"], found["worst_coverage_error"]]
    assert worst == pytest.approx(by_class.iloc[0].tolist())
