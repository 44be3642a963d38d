"""The guarded path: a call from Claude's request to its result."""
