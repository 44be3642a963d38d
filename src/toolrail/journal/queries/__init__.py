"""What is only read: the audit log, search, and the console's lists and figures."""
