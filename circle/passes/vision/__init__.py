"""The pieces of image networks: clipped activations, instance norms and means."""
