"""Installing, upgrading and removing the agent, and running it as a service.

`first_stage`, `installation`, `environment` and `torch_builds` run from the bare wheel, with only
`packaging` and `filelock` at hand.
"""
