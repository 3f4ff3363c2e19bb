"""The page of `hairpin drive`: one world that runs in real time, to watch and to drive in."""
