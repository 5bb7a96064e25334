"""Removing what is constant, repeated, unused, or without effect."""
