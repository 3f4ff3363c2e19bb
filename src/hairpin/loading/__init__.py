"""From what a user names to policies and environments, whichever program they come from."""
