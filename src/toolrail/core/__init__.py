"""What a conversation is and what it does next. No I/O, and only `backoff` has a clock."""
