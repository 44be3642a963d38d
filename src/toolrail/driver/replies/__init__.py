"""Getting Claude's next reply: the prompt, the budget, the request and its repairs."""
