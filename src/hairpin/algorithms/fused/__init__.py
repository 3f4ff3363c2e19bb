"""The passes of small networks in Numba kernels, for training on the processor.

PyTorch spends more time between the operations of such a network than in them, and convolves so
few channels slowly. Evaluation always uses the network itself.
"""
