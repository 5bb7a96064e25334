"""What passes are made with: rules, a matcher, a builder for replacements, a driver, and a tracer."""
