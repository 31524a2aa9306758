"""What a job is: its settings, its file, and the part of it that a device needs."""
