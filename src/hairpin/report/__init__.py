"""The report page, and the evidence that it shows."""
