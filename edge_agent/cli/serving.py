"""The commands that put a trained model to work."""

import typer

app = typer.Typer()
