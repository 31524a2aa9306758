"""Blobs named by their hash, backups, and what to do when a disk or a server fails."""
