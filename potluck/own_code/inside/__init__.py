"""What runs in a script's process. It needs only torch, since a job's requirements may replace the rest."""
