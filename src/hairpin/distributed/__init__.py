"""The process group, and the one way to start a child process."""
