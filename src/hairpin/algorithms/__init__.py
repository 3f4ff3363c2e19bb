"""The ways to learn a policy. Each reads in one file, and builds itself from the config."""
