"""Settings for the whole test run."""

import signal

# A shell starts a background job with Ctrl-C ignored. The commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
