"""What the conformance sweep found on each runtime. `circle/targets/table.py` says how to read it."""
