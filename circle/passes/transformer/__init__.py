"""The pieces of a transformer: norms, activations and attention."""
