"""Colours that colour-blind readers can tell apart, from the sets of Okabe and Ito and of Tol."""

_METHODS = {
    "deterministic": ("#000000", "o"),
    "naive_ensemble": ("#0072B2", "s"),
    "bootstrap_ensemble": ("#56B4E9", "D"),
    "mc_dropout": ("#009E73", "^"),
    "edl_mll": ("#E69F00", "v"),
    "edl_br": ("#D55E00", "P"),
    "edl_brier": ("#CC79A7", "X"),
    "variational": ("#882255", "p"),
    "mixed_ensemble": ("#999933", "h"),
}
_OTHER_METHOD = ("#332288", "*")


def method_colour(method: str) -> str:
    return _METHODS.get(method, _OTHER_METHOD)[0]


def method_marker(method: str) -> str:
    return _METHODS.get(method, _OTHER_METHOD)[1]


def method_order(method: str) -> tuple[int, str]:
    return [*_METHODS, method].index(method), method
