"""onert and LiteRT, each model in a process of its own."""
