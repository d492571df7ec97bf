"""Running long jobs: over threads and processes, with files that an interruption leaves whole."""
