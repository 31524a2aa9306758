"""The process that trains. A crash here costs one assignment, never the connection."""
