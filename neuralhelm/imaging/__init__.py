"""From scattering data to an image in one pass: the learned inverter, and its linear baseline."""
