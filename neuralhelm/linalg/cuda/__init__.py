"""Triton kernels and CUDA graphs. Triton is imported only once a GPU is in use; see `dispatch.use_triton`."""
