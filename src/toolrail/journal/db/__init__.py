"""Connections, locks, tables, encryption and migrations."""
