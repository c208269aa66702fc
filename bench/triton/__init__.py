"""Triton's server with Tenon's backend, under load."""
