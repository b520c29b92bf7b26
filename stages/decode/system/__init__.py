"""Decodes the records that only some captures have: system samples, mstx and CANN's memory."""
