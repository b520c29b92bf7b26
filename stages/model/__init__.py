"""The schema of every table, and the vocabulary of the field."""
