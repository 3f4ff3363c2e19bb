"""Beginning or resuming a run, the loop around its learner, and what it ends with."""
