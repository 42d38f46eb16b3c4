"""What each heading of a table means. "Item" is replaced by the task's own word."""

import re
from dataclasses import dataclass

from lightning_uq.report.quantities import QUANTITIES, in_task_words, item_noun
from lightning_uq.report.tables.report_table import ReportTable

HIGHER, LOWER = "higher is better", "lower is better"


@dataclass(frozen=True)
class Term:
    """A heading's meaning, and which way is better if either is."""

    meaning: str
    better: str = ""


_ENTROPY_SCORES = {
    "entropy": "the entropy",
    "epistemic": "the members' or passes' disagreement",
    "max. probability": "the largest probability",
    "vacuity": "the lack of evidence",
    "novelty": "the distance from the training set",
}
_SCALINGS = {"temperature": "one fitted temperature", "vector": "a fitted scale and bias per class"}
# A heading is looked up without its unit. `table:Heading` is for a table with a meaning of its own.
_TERMS = {
    "Method": Term(""),
    "Runs": Term("How many trainings, with different seeds, are averaged."),
    "Accuracy": Term("The share of items that get their true class.", HIGHER),
    "AUROC": Term(
        "The chance that a wrong answer has a higher entropy than a right one. 0.5 is no skill.",
        HIGHER,
    ),
    "W1": Term("The distance between the entropies of right and of wrong answers.", HIGHER),
    "ACE": Term(
        "Adaptive calibration error: the mean gap between confidence and accuracy, in bins of "
        "equal count.",
        LOWER,
    ),
    "Marginal ACE": Term("The ACE of every class's probability, not only the largest.", LOWER),
    "ECE": Term("Expected calibration error: as the ACE, in bins of equal width.", LOWER),
    "NLL": Term(
        "Negative log-likelihood: the mean of −ln p(true class). It rewards both accuracy and "
        "honest probabilities.",
        LOWER,
    ),
    "Brier": Term("The mean squared distance of the probabilities from the true class.", LOWER),
    "Paper: accuracy": Term("", HIGHER),
    "Paper: AUROC": Term("", HIGHER),
    "Paper: W1": Term("", HIGHER),
    "Paper: ECE": Term(
        "The paper's calibration error, under the name that its table gives.", LOWER
    ),
    # The choice of method.
    "Above the lowest": Term(
        "This NLL less the lowest, with its standard error from the test events and the seeds."
    ),
    "Verdict": Term("Whether that gap is more than chance."),
    "Networks": Term("How many networks are trained for one run.", LOWER),
    "Passes": Term("How many times a network is run for one answer."),
    "choice:Passes": Term("How many times a whole network is run for one answer.", LOWER),
    "Training": Term("Wall time for all networks of one run, as it was made.", LOWER),
    # Calibration.
    "Scaling": Term("A correction of the probabilities, fitted on held-out events."),
    "Temperature": Term("The logits are divided by it. Above 1, the network was overconfident."),
    "Sets": Term(
        "How classes enter an item's prediction set: LAC by a cut on each probability, APS by "
        "their running sum."
    ),
    "Level": Term("The coverage that was asked for."),
    "Coverage": Term("How often the prediction set holds the true class. It should be the level."),
    "Worst class": Term("The true class whose sets hold it least often."),
    "Its coverage": Term("The coverage of that class."),
    "Size": Term("The mean number of classes in a set.", LOWER),
    "Empty": Term("The share of items whose set has no class."),
    "Several classes": Term("The share of items whose set has more than one class."),
    # Failures.
    "Confident, right": Term("Items that are right, with a low entropy.", HIGHER),
    "Confident, wrong": Term("Items that are wrong in spite of a low entropy.", LOWER),
    "Uncertain, right": Term("Items that are right, but that a cut on the entropy loses."),
    "Uncertain, wrong": Term("Items that are wrong, and that a cut on the entropy removes."),
    "Class": Term(""),
    "True class": Term(""),
    "Predicted": Term("The class that the network chose."),
    "Confidence": Term("The probability of the chosen class."),
    "Effective events": Term("How many unweighted events these are worth."),
    "Overconfidence": Term("Mean confidence less accuracy. It should be 0."),
    "Overconfidence after scaling": Term("The same, once the probabilities are scaled."),
    "Note": Term(""),
    "Less": Term("The method that is subtracted."),
    **dict.fromkeys(
        ("run", "subrun", "spill", "event_id", "particle_id"), Term("The source's own ids.")
    ),
    **dict.fromkeys(("file", "entry", "event", "place"), Term("Where the mistake is stored.")),
    **dict.fromkeys(("particle", "index"), Term("Its row in the event.")),
    "OOD set": Term("Out-of-distribution items: of a kind that was not trained on."),
    "Items": Term("How many items were tested."),
    "Seeds' s.d. of AUROC: entropy": Term("How much that AUROC varies between trainings."),
    # The detector.
    "Rank": Term("1 has the largest effect on the accuracy."),
    "Nuisance": Term("A property of the detector that is known only within an error, σ."),
    "At": Term("How far the nuisance was moved."),
    "Change": Term("The accuracy here less that under the nominal detector."),
    "Variation": Term("How the detector differs from the nominal one."),
    "In the training range": Term("Whether the network was trained on such a detector."),
    # Cuts.
    "Target accuracy": Term("What the items that pass the cut should reach."),
    "Runs with a cut": Term("How many runs have a cut that is shown to reach the target."),
    "entropy_cut:Cut": Term("The highest entropy that is kept."),
    "Test kept": Term("The share of test items that pass the cut.", HIGHER),
    "Test accuracy of those": Term("The accuracy of the test items that pass.", HIGHER),
    # Cost.
    "Training step, one network": Term("The time for one batch.", LOWER),
    "Training step, all networks": Term("That time, summed over an ensemble's members.", LOWER),
    "Whole training, all networks": Term("The wall time to train one run.", LOWER),
    "Passes an answer": Term("The members, passes or draws that are averaged.", LOWER),
    "Test batch, all passes": Term("The time to predict one batch.", LOWER),
    "Training, one network": Term("The most memory that tensors hold while training.", LOWER),
    "Testing, all networks and passes": Term("The same while predicting.", LOWER),
    # Ensembles of architectures.
    "structure:Networks": Term("The members of the ensemble."),
    "Architectures": Term("How many different architectures they have."),
    "Between architectures": Term("The entropy that comes from the architectures' disagreement."),
    "Between seeds": Term("The entropy that comes from the seeds' disagreement."),
    "Architecture variance": Term("The variance of a probability between architectures."),
    "Seed variance": Term("The variance of a probability between seeds of one architecture."),
    "Architecture's share": Term("The first variance as a share of both."),
    # Dropout significance.
    "Test events": Term("The detector conditions of the test events."),
    "Calculated": Term("The share of passes that should be right, if they are Gaussian."),
    "Observed": Term("The share of passes that are right."),
    "Residual width": Term("The spread over items of calculated less observed.", LOWER),
    "Undecided items": Term("The share of items on which 5% to 95% of the passes are right."),
    "Their width": Term("The residual width of those items alone.", LOWER),
    "True ACE: from": Term("The lower end of the 68% interval of the true ACE."),
    "True ACE: to": Term("Its upper end."),
    "duq_working_points:Signal": Term("The class that the cut selects."),
    "Target": Term("The efficiency that the cut was chosen for."),
    "duq_working_points:Cut": Term("The lowest discriminant that is kept."),
    "Items that chose it": Term("The validation items on which the cut was chosen."),
    "Items tested": Term("The test items on which it was measured."),
    "Band: low": Term("The efficiency with every item at the low end of its 68% interval."),
    "Band: high": Term("The same at the high end."),
    "Background kept": Term("The share of other classes that passes the cut.", LOWER),
    "Width, median": Term("The residual width, with each item at its median.", LOWER),
    "Width, mean": Term("The residual width, with each item at its mean.", LOWER),
    "Width, undecided": Term("The residual width of the undecided items.", LOWER),
    # The check of unlabelled events.
    "Quantity": Term(""),
    "Group": Term("The kind of difference that it would show."),
    "Unit": Term(""),
    "Data": Term("Its value in the events that were checked."),
    "Simulation": Term("Its value in the run's held-out events."),
    "Standard errors apart": Term("Their difference over its error."),
    "pulls:Pull": Term("How far the nuisance must move to explain these events."),
    "That is": Term("The same in the nuisance's own unit."),
    "Estimated share": Term("The class's share of the checked events, corrected for mistakes."),
    "In the simulation": Term("Its share of the run's held-out events."),
    # Selections.
    "Selection": Term(""),
    "Efficiency": Term("The share of the true signal that is selected.", HIGHER),
    "Purity": Term("The share of what is selected that is true signal.", HIGHER),
    "Efficiency's error": Term("Its standard error."),
    "Purity's error": Term("Its standard error."),
    "Selected": Term("The summed weight of the selected interactions."),
    "Source": Term("Where an error comes from."),
    "budget:Efficiency": Term("The share of the true signal that is selected."),
    "budget:Purity": Term("The share of what is selected that is true signal."),
    "Signal": Term("The selected interactions that are truly signal."),
    "Background": Term("The selected interactions that are not."),
    "yields:Observed": Term("The selected interactions in the observed events."),
    "Pull": Term("How far the nuisance was moved."),
    "Measured change": Term("The change in the number of selected interactions."),
    "Its noise": Term("The standard error of that change."),
    "Counted change": Term("The part of it that enters the error budget."),
    "Resolved": Term("Whether the change stands out of its noise."),
    "Probability": Term("The probability of being signal, before or after its recalibration."),
    "From": Term("The lower end of the range of probability."),
    "To": Term("Its upper end."),
    "Interactions": Term("How many fall in that range."),
    "Summed": Term("The sum of their probabilities."),
    "True signal": Term("How many of them are signal. It should agree with the sum."),
    "Error of the difference": Term("The standard error of the sum less the true signal."),
    "Containment": Term("Whether the particle stays in the image."),
    "True energy, from the reconstructed one": Term("The interval, as factors or as offsets."),
    "Events here": Term("The events in which the interval was tested."),
    "Coverage here": Term("How often it holds the true energy. It should be the level."),
    "Events": Term("How many events were used."),
    "Experiments": Term("How many simulated measurements were made."),
    "Detectors": Term("How many detectors were drawn for them."),
    "Interval": Term("Which errors the interval of the signal strength includes."),
    "pseudo_experiments:Coverage": Term("How often it holds the truth. It should be 68%."),
    "Coverage's error": Term("Its standard error."),
    "Mean width": Term("The mean width of the interval.", LOWER),
    "Bias": Term("The mean of the fitted less the true signal strength. It should be 0."),
}
for _shown in QUANTITIES.values():
    _name, _better = _shown.name, HIGHER if _shown.sense > 0 else LOWER
    _TERMS[f"{_name} floor"] = Term("What a perfectly calibrated model would show on these events.")
    _TERMS[f"{_name} p-value"] = Term("The chance that such a model shows as much as was measured.")
    for _scaling, _what in _SCALINGS.items():
        _TERMS[f"{_name} after {_scaling} scaling"] = Term(f"The same, with {_what}.", _better)
_TERMS["choice:NLL after temperature scaling"] = Term(
    f"{_TERMS['NLL'].meaning} Each method first gets {_SCALINGS['temperature']}.", LOWER
)
for _name, _what in _ENTROPY_SCORES.items():
    _TERMS[f"AUROC: {_name}"] = Term(f"How well {_what} picks out OOD items.", HIGHER)
    _TERMS[f"FPR95: {_name}"] = Term(f"The share of OOD items that a cut on {_what} keeps.", LOWER)

# For tables with a column for each class.
_OF_A_CLASS = {
    "recall": Term("The share of this class's items that get it as their answer.", HIGHER),
    "iou": Term(
        "Intersection over union: the items that both are and are called this class, as a share "
        "of those that are either.",
        HIGHER,
    ),
    "conformal": Term("The coverage of this true class."),
}
# For tables whose other headings are a user's own variable, or its bins.
_OF_A_BIN = {
    "budget": Term("The yield in this bin, and its errors."),
    "yields": Term("The bin's range."),
}


def terms_of(table: ReportTable, task: str, classes: list[str]) -> list[Term | None]:
    """The term of each heading, in the task's words. None is a heading that has no entry."""
    noun, found = item_noun(task), []
    known = {in_task_words(name, noun): term for name, term in _TERMS.items()}
    for heading in table.headings:
        name = re.sub(r" \([^()]*\)$", "", heading)
        term = known.get(f"{table.name}:{name}") or known.get(name) or _OF_A_BIN.get(table.name)
        if heading in classes:
            term = _OF_A_CLASS.get(table.name, term)
        found.append(term and Term(in_task_words(term.meaning, noun), term.better))
    return found
