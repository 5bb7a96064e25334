"""The models on which the interpreter and LiteRT are known to differ, each with its cause."""

KNOWN_DIFFERENCES = {
    "FullyConnected_I4_002": "LiteRT rounds the float input to int8 first; we multiply by the exact weights",
    "FullyConnected_U8_000": "LiteRT rounds the float input to int8 first; we multiply by the exact weights",
    "LocalResponseNormalization_000": "LiteRT's reference kernel leaves out the window's last channel",
}
