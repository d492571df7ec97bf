"""The wave problem on a grid: its medium, boundaries, schemes, sources and receivers."""
