"""Writes a profile's folder as the vendor's tools would have left it."""
