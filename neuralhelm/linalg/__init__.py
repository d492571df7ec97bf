"""Linear algebra on grids. Knows nothing of networks or scikit-learn."""
