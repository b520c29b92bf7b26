"""The built-in rules, one module for each family. `catalogue.py` lists them."""
