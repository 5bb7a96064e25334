"""Rotary position embeddings: recognising them, and writing them as ROPE."""
