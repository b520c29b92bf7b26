"""The field: what npuflow knows of profiles, as functions from tables to tables. Private."""
