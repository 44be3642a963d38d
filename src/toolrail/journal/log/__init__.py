"""What a conversation writes: its events, and the rows that are kept in step with them."""
