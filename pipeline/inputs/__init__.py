"""Inputs that are no files on disk: archives and object storage. They are read through copies."""
