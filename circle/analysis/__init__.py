"""What can be known of a model without running it. Nothing here changes the IR."""
