"""Real jobs on public data, each beside the same model trained in one process by plain PyTorch."""
