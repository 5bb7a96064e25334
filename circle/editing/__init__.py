"""Changing what a model takes and gives: its interface, its shapes, and its extent."""
