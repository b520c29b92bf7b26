"""The output folder: writing it safely, and reading its tables."""
