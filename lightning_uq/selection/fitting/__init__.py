"""From the selected events to a measurement: error budget, likelihood, coverage and export."""
