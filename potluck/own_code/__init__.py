"""An owner's own training script. `inside` runs in the script's process, and the rest around it."""
