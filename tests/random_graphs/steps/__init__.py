"""The steps by family. Every file here is loaded."""
