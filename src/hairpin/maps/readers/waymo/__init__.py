"""The Waymo Open Motion Dataset, as scene JSON, Scenario records and PufferDrive binaries."""
