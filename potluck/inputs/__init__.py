"""How raw values become tensors. Each kind is fitted once, and is then a value that travels with its job.

Only `layers` and `augmenting` need torch.
"""
