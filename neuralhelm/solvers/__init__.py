"""The solver's estimator, its choice of method, and two baselines."""
