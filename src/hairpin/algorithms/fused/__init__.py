"""The passes of small networks in Numba kernels, for training on the processor.

PyTorch spends more time between the operations of such a network than in them, and convolves so
few channels slowly. Evaluation uses the network itself, whose convolutions have a kernel of their
own (`policy/convolutions.py`) that sums in PyTorch's order.
"""
