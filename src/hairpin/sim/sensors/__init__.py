"""What an agent can observe. Every sensor reads the same bodies and scenes."""
