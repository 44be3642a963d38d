"""The ways in: messages, decisions, late results and the sweep for due work."""
