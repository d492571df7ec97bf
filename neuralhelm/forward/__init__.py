"""The forward problem: given the medium, find the wave."""
