"""The figures. Each makes a `Plot` of a comparison, several, or None where it has no data."""

from lightning_uq.report.figures import (
    calibration,
    dropout,
    entropy,
    failures,
    nuisances,
    outcomes,
    paired,
    selection,
    shifts,
)

FIGURES = (
    outcomes.overview,
    entropy.distributions,
    entropy.roc_and_rejection,
    entropy.parts,
    calibration.reliability,
    calibration.marginal_reliability,
    calibration.by_class,
    calibration.floor,
    outcomes.confusion,
    outcomes.by_energy,
    outcomes.by_sample_count,
    failures.by_variable,
    paired.overlay,
    nuisances.curves,
    nuisances.unseen,
    shifts.curves,
    dropout.closure,
    dropout.convergence,
    dropout.stability,
    dropout.efficiency,
    dropout.sweeps,
    dropout.class_counts,
    selection.coverage,
)
