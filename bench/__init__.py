"""Tenon beside its peers, for speed and for accuracy. docs/performance.md gives the method."""
