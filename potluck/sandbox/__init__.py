"""Runs TorchScript where it can reach nothing. docs/security.md says what each kind stops."""
