"""Run folders, and the formats of what is stored in them."""
