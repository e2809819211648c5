"""The one reader of delimited text: signals, events, subjects and features."""

from bcimtl.data.tables.table import Table, read_table

__all__ = ["Table", "read_table"]
