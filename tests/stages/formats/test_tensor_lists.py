import numpy as np
import polars as pl

from pipeline.run_cache import clearing_run_caches
from stages.formats.tensor_lists import tensor_signatures, tensor_texts


def _input_shapes(*sizes):
    words = np.zeros((1, 11), np.uint32)
    words[0, 3 : 3 + len(sizes)] = sizes
    signatures, known = tensor_signatures(words, np.array([1]))
    parts = pl.DataFrame({"list": signatures, "signature": signatures})
    return tensor_texts(parts, known)["input_shapes"].item()


def test_a_rank_does_not_get_the_shapes_of_the_rank_before():
    with clearing_run_caches():
        found = [_input_shapes(2, 3), _input_shapes(3, 2), _input_shapes(2, 3)]

    assert found == ["2,3", "3,2", "2,3"]
