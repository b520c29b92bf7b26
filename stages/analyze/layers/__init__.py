"""The model's repeated block: where it runs, what it holds, and time by module."""
