"""Sorts, searches, intervals and nesting. Arrays go in and come out; nothing knows Ascend."""
