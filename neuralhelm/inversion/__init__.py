"""Fitting a model to waveforms."""
