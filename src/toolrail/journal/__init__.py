"""The only SQL: one journal, for SQLite and PostgreSQL."""

from toolrail.journal.queries import Journal

__all__ = ["Journal"]
