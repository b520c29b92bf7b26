"""Readers of exported profiles: text, SQLite and Kineto."""
