"""Many sources, receivers and frequencies on one model."""
