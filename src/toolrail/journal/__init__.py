"""The only SQL: one journal, for SQLite and PostgreSQL."""

from toolrail.journal.journal import Journal

__all__ = ["Journal"]
