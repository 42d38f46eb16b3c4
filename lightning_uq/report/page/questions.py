"""The reader's questions, and which tables and figures stand under each.

To place a new table or figure, add its name to a question. One that is not named goes under
`OTHER`. Its headings are explained in `terms.py`.
"""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Question:
    """A heading of the page, and of the W&B workspace.

    Attributes:
        short: Its name in the contents, on a narrow screen.
        shown: The names of the parts that are open from the start. `*` matches anything.
        folded: Those of the parts that open on demand.
    """

    key: str
    short: str
    title: str
    shown: tuple[str, ...] = ()
    folded: tuple[str, ...] = ()

    def shows(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.shown)


QUESTIONS = (
    Question(
        "method",
        "Method",
        "Which method should I use?",
        ("choice", "table1", "paired", "paired_settings"),
        (
            *("overview", "differences", "paired_*", "other_metrics", "table2", "table3"),
            *("sample_count", "structure"),
        ),
    ),
    Question(
        "trust",
        "Trust",
        "Can I trust its probabilities?",
        ("reliability",),
        (
            *("calibration_test", "calibration_floor", "scaling", "reliability_marginal"),
            *("ace_by_class", "conformal", "entropy", "roc_rejection", "entropy_parts"),
            *("duq", "duq_closure_*", "duq_passes_*", "duq_stability_*", "duq_dropout_*"),
            *("duq_architecture_*", "duq_variational_*", "duq_counts_*"),
        ),
    ),
    Question(
        "failures",
        "Failures",
        "Where does it fail?",
        ("events", "recall"),
        ("iou", "confusion", "energy", "by_*", "categories", "mistakes", "ood"),
    ),
    Question(
        "detector",
        "Detector",
        "What if the detector differs?",
        ("nuisances", "shifts_1"),
        ("ranking", "variations", "unseen", "shifts_*", "duq_rotation_*"),
    ),
    Question(
        "selection",
        "Selection",
        "What does my selection get?",
        ("pseudo_experiments",),
        ("entropy_cut", "duq_working_points", "duq_efficiency_*"),
    ),
)
OTHER = Question("other", "More", "More results")


def place_of(name: str) -> tuple[int, int]:
    """The index of a part's question, and its place under that question."""
    for number, question in enumerate(QUESTIONS):
        for place, pattern in enumerate((*question.shown, *question.folded)):
            if fnmatchcase(name, pattern):
                return number, place
    return len(QUESTIONS), 0
