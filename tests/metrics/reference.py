"""Each metric in float64 from all rows at once, by SciPy and scikit-learn where they have it."""

import numpy as np
from scipy import special, stats
from sklearn import metrics


def synthetic(rows, kind, seed, classes=5):
    """Probabilities and targets from a model of the given kind."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(rows, classes)) * {"timid": 0.1, "saturated": 12}.get(kind, 3)
    truth = special.softmax(logits / (1 if kind in ("calibrated", "timid") else 2), axis=1)
    target = (truth.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1).clip(max=classes - 1)
    probs = special.softmax(logits.round() if kind == "tied" else logits, axis=1)
    return probs.astype(np.float32), target


def adaptive_error(confidence, hits, bins):
    values, group, sizes = np.unique(confidence, return_inverse=True, return_counts=True)
    excess = np.bincount(group, hits) - values * sizes
    edges = np.linspace(0, len(hits), bins + 1)
    below = np.interp(edges, np.append(0, sizes.cumsum()), np.append(0, excess.cumsum()))
    return np.abs(np.diff(below)).sum() / len(hits)


def reference_metrics(probs, target, bins=15):
    probs = probs.astype(np.float64)
    rows, classes = probs.shape
    confidence, right = probs.max(axis=1), probs.argmax(axis=1) == target
    # Sorted, so that rows with the same probabilities in another order tie exactly.
    entropy = special.entr(np.sort(probs, axis=1)).sum(axis=1)
    mixed = 0 < right.sum() < rows
    gaps, _ = np.histogram(confidence, np.arange(bins + 1) / bins, weights=right - confidence)
    marginal = [adaptive_error(probs[:, c], target == c, bins) for c in range(classes)]
    return {
        "accuracy": metrics.accuracy_score(target, probs.argmax(axis=1)),
        "auroc": metrics.roc_auc_score(right, -entropy) if mixed else np.nan,
        "w1": stats.wasserstein_distance(entropy[right], entropy[~right]) if mixed else np.nan,
        "ace": adaptive_error(confidence, right, bins),
        "ace_marginal": np.mean(marginal),
        "ece": np.abs(gaps).sum() / rows,
        "nll": -np.log(probs[np.arange(rows), target].clip(min=2.0**-126)).mean(),
        "brier": classes * metrics.mean_squared_error(np.eye(classes)[target], probs),
    }
