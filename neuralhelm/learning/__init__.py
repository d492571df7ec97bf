"""The training loop, its optimiser and weight files. Knows nothing of waves."""
