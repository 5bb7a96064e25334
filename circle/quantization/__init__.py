"""Storing weights and activations in fewer bits."""
