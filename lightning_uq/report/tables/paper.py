"""Table 1 of Koh, Mishra and Terao (JINST 18 P12013, arXiv:2302.03787), measured on PILArNet."""

# Accuracy, AUROC, W1 and calibration error. The table heads the last ECE; the text defines ACE.
TABLE_1 = {
    "single": {
        "deterministic": (0.8656, 0.753, 0.118, 0.1555),
        "naive_ensemble": (0.8844, 0.827, 0.328, 0.0502),
        "bootstrap_ensemble": (0.9014, 0.842, 0.373, 0.0435),
        "mc_dropout": (0.8734, 0.795, 0.250, 0.0835),
        "edl_mll": (0.8622, 0.762, 0.301, 0.1036),
        "edl_br": (0.8253, 0.701, 0.214, 0.1449),
        "edl_brier": (0.8751, 0.748, 0.325, 0.0736),
    },
    "segmentation": {
        "deterministic": (0.9821, 0.954, 0.451, 0.0059),
        "naive_ensemble": (0.9839, 0.962, 0.520, 0.0009),
        "bootstrap_ensemble": (0.9837, 0.962, 0.521, 0.0010),
        "mc_dropout": (0.9821, 0.957, 0.465, 0.0041),
        "edl_mll": (0.9803, 0.950, 0.961, 0.0237),
        "edl_br": (0.9818, 0.948, 1.049, 0.0259),
        "edl_brier": (0.9806, 0.953, 1.028, 0.0470),
    },
    "mpv": {
        "deterministic": (0.9604, 0.938, 0.379, 0.0153),
        "naive_ensemble": (0.9640, 0.944, 0.420, 0.0056),
        "bootstrap_ensemble": (0.9644, 0.942, 0.418, 0.0051),
        "edl_mll": (0.9604, 0.935, 0.394, 0.0113),
        "edl_br": (0.9223, 0.900, 0.363, 0.0415),
        "edl_brier": (0.9596, 0.911, 0.366, 0.0140),
    },
}
