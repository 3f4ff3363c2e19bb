"""One module for each command, named after it, with `add_arguments` and `run`."""
