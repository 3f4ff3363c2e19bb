"""The Waymo Open Motion Dataset, as scene JSON, Scenario records and PufferDrive binaries.

Each format's reader only decodes. `roads` and `agents` then give all three the same meaning.
"""
