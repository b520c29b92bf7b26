"""Reading and checking a config, and finding its stages by name."""
