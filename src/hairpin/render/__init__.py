"""Videos and pictures of maps, worlds and observations."""
