"""The commands that install, upgrade and remove the agent."""

import typer

app = typer.Typer()
