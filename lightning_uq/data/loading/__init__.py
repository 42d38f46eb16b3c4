"""Datasets, the input cache, splits and samplers, from which the DataModule is built."""
