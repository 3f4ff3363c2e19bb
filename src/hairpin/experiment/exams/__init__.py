"""An exam is one policy on the very episodes that a request comes to."""
