"""An agent's settings, and its catalogue of tools."""
