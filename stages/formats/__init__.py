"""Text, CSV, JSON, SQLite and record layouts, with no opinion on what their contents mean."""
