"""Plumbing that knows nothing about world models."""
