"""The figures. Each makes a `Plot` of a comparison, or None where it has no data."""

from lightning_uq.report.figures import calibration, entropy, outcomes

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
)
