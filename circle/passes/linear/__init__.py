"""Letting matrix products and convolutions do the work of the operators around them."""
