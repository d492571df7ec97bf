"""Scattering experiments: their acquisition, and their simulator."""
