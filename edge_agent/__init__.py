"""The program that a volunteer runs: the `edge-agent` command."""
