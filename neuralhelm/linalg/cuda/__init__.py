"""Triton kernels and CUDA graphs. Triton is imported only once they are switched on; see `dispatch.use_triton`."""
