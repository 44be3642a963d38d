"""Carries out what `core` decides: requests to Claude, calls to tools, and commits to the journal."""
