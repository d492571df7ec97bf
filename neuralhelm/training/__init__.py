"""Training the solver's networks, on generated media or the user's."""
