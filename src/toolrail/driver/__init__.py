"""The loop that advances a conversation, and its steps: requests to Claude and calls to tools."""
