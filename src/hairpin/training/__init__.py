"""Beginning or resuming a run, the loop around its learner, and what it ends with."""

import os

# Torch's threads otherwise spin while they wait for each other, which on a busy machine makes two
# of them several times slower than one. OpenMP reads this as torch is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
