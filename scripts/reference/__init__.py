"""The public surface, read from the code. `python -m scripts.reference` writes it down."""
