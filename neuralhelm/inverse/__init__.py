"""The inverse problem: from scattered waves to the medium."""
