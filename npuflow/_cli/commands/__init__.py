"""One module for each command, named like it, with a function `command`."""
