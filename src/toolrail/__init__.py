"""A runtime for Claude tool use that you can trust with money."""
