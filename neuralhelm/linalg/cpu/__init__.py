"""The tuned CPU forms of the primitives, in numba. Each has a plain torch form, and is tested against it."""
