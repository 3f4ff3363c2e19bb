"""Each folder here holds all that speaks to one other program."""
