"""One module for each map format. The content of a file decides which one reads it."""
