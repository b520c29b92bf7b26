"""Bytes of a raw dump to columns. `decode_stage` lists the module of each family of records."""
