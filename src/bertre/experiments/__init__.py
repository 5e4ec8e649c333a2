"""Training jobs, data splits and model comparisons."""
