import torch

from neuralhelm.support.memory import CPU
from neuralhelm.support.precision import single_precision


def test_the_last_block_to_end_puts_the_settings_back():
    products = torch.backends.mkldnn.matmul
    first, second = single_precision(CPU), single_precision(CPU)
    with torch.backends.flags(fp32_precision="tf32"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert products.fp32_precision == "ieee"
        second.__exit__(None, None, None)
        assert products.fp32_precision == "tf32"
    assert products.fp32_precision == "none"
