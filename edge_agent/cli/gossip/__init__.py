"""`edge-agent gossip`: a job file, trained by peers with no coordinator."""
