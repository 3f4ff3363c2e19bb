"""The report page on runs or a sweep, and the words for results."""
