"""What every layer uses: errors, limits, text, and the tables that the schema is made of."""
