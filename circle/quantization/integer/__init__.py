"""Full-integer quantization: activations as well as weights."""
