"""An owner's side of the HTTP API, for the commands and for `potluck.train`."""
