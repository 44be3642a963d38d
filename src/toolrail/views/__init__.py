"""The ways out: one snapshot of a stored conversation, and all that is derived from it. No I/O."""
