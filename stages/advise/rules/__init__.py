"""The built-in rules. `catalogue.py` says which module has each."""
