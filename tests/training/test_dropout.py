"""Pooled dropout."""

import pytest
import torch

from bertre.training.dropout import PooledDropout


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pooled_masks_have_the_statistics_of_dropout(dtype):
    ones, dropout = torch.ones(200_000, dtype=dtype), torch.nn.Dropout(0.1)
    torch.manual_seed(0)
    with PooledDropout():
        first, second, in_eval_mode = dropout(ones), dropout(ones), dropout.eval()(ones)
    assert first.float().mean() == pytest.approx(1, abs=0.003)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.004)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.002)
    assert torch.equal(in_eval_mode, ones)
