"""Colours that colour-blind readers can tell apart, from the sets of Okabe and Ito and of Tol."""

from zlib import crc32

_METHODS = {
    "deterministic": ("#000000", "o"),
    "naive_ensemble": ("#0072B2", "s"),
    "bootstrap_ensemble": ("#56B4E9", "D"),
    "mc_dropout": ("#009E73", "^"),
    "edl_mll": ("#E69F00", "v"),
    "edl_br": ("#D55E00", "P"),
    "edl_brier": ("#CC79A7", "X"),
    "variational": ("#882255", "p"),
    "laplace": ("#44AA99", "<"),
    "swag": ("#AA4499", ">"),
    "mixed_ensemble": ("#999933", "h"),
}
_USERS_METHODS = (("#332288", "*"), ("#117733", "d"), ("#CC6677", "8"), ("#777777", "H"))


def _style(method: str) -> tuple[str, str]:
    """A user's method goes by its name, so that it looks the same in every figure."""
    return _METHODS.get(method) or _USERS_METHODS[crc32(method.encode()) % len(_USERS_METHODS)]


def method_colour(method: str) -> str:
    return _style(method)[0]


def method_marker(method: str) -> str:
    return _style(method)[1]


def method_order(method: str) -> tuple[int, str]:
    return [*_METHODS, method].index(method), method
