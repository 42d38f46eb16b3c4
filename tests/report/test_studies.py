import pytest

from lightning_uq.cli import main
from lightning_uq.experiment import Run, combine, duq, ood, scan, sweep
from lightning_uq.report import report
from tests.experiment.test_tracking import read_back
from tests.report.synthetic import records


@pytest.mark.slow
def test_every_study_reaches_the_report_and_wandb(quick, tmp_path, capsys):
    settings = ["data.leave_out=pion", "data.val_fraction=0.2", "data.calibration_fraction=0.2"]
    settings += ["method=[deterministic,naive_ensemble,edl_br]", "seed=[0,1]", "wandb.mode=offline"]
    table, output = sweep("mpv", [*quick, *settings]), tmp_path / "out"
    run = Run(output / table.rows[0].folders[0])
    closure = duq(run, ["duq.passes=30", "duq.signal=proton", "launch.threads=1"])
    own = {"rotation": ["duq.angles=[0,45]"], "dropout": ["duq.rates=[0.1]"]}
    for study in ("rotation", "dropout", "architecture", "variational"):
        words = ["duq.passes=30", "launch.threads=1", *own.get(study, ()), "--study", study]
        assert main(["duq", str(run.path), *words]) == 0
        assert "residual_width" in capsys.readouterr().out
    mixed = combine([output / folder for row in table.rows for folder in row.folders])
    shifted, ood_rows = scan(output, ["shift.energy_scale=0.5"]), ood(output, seeds=1)

    page, files = report(output).read_text(encoding="utf-8"), output / "report/mpv"
    assert "One network against an ensemble of 2" in page
    kinds = ["closure", "passes", "stability", "efficiency", "counts"]
    kinds += ["dropout", "rotation", "variational"]
    drawn = {f"duq_{kind}_deterministic" for kind in [*kinds, "architecture"]}
    assert {path.stem for path in files.glob("duq_*.png")} == drawn
    assert not (output / "report/mpv-2").exists()
    point = closure["working_points"][0]
    assert f"{point['efficiency']:.1%} ± {point['efficiency_error']:.1%}" in page
    for name, column, expected in (
        ("duq", "residual_width", closure["residual_width"]),
        ("scaling", "ace_temperature", table.rows[0].summary("temperature_ace")[0]),
        ("conformal", "coverage", table.rows[0].summary("conformal_coverage")[0]),
        ("structure", "seed_entropy", mixed.metrics["structure"]["seed_entropy"]),
        ("ood", "auroc_entropy", ood_rows[0]["auroc_entropy"]),
        ("ood", "fpr95_entropy_error", ood_rows[0]["fpr95_entropy_error"]),
        ("duq_working_points", "efficiency_error", point["efficiency_error"]),
        ("shifts_1", "accuracy_error", shifted[0]["accuracy_error"]),
        ("shifts_1", "accuracy", shifted[0]["accuracy"]),
    ):
        assert float(records(output, name)[0][column]) == pytest.approx(expected), name

    logged = [read_back(path) for path in output.glob("wandb/offline-run-*/*.wandb")]
    alike = [each for each in logged if each["config"].get("run_folder") == run.path.name]
    summary = {key: value for each in alike for key, value in each["summary"].items()}
    assert summary["test/temperature/ace"] == run.metrics["temperature"]["ace"]
    assert summary["test/conformal/coverage"] == run.metrics["conformal"]["coverage"]
    assert summary["duq/residual_width"] == closure["residual_width"]
    assert summary["ood/left-out pion/auroc_entropy"] == ood_rows[0]["auroc_entropy"]
    assert summary["energy_scale/accuracy"] == run.metrics["accuracy"]
    assert summary["tables/duq_architecture"]["nrows"] == 7
    assert any("test/structure/architecture_share" in each["summary"] for each in logged)
