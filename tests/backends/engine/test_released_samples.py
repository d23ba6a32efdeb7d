"""A seed keeps the samples that the first release drew with it."""

from types import SimpleNamespace

import numpy as np
import pytest

from overt.backends.engine.arrays import Arrays
from overt.backends.engine.decoder import Decoder
from tests.backends.engine.test_scheduler import TOKENIZER
from tests.support.decoding import make_job


def logits(tokens):
    """A wide vocabulary, so that some draws fall outside the first candidates."""
    return ((np.arange(3000) * 7919 + 31 * int(sum(tokens))) % 3001).astype(np.float32) / 50


RELEASED = [
    ({"temperature": 0.8}, [[623, 1607, 1390, 2072, 556, 810], [396, 233, 2781, 2891, 2946, 2640]]),
    (
        {"temperature": 0.2, "top_p": 0.95},
        [[2500, 772, 2469, 1399, 2826, 908], [2237, 352, 805, 1462, 1382, 328]],
    ),
    (
        {"temperature": 1.0, "top_k": 50, "repetition_penalty": 1.01},
        [[886, 1274, 2667, 2555, 2581, 919], [97, 205, 424, 2554, 595, 2107]],
    ),
    (
        {"temperature": 1.5, "typical_p": 0.9},
        [[2835, 1781, 1569, 2353, 690, 1197], [2907, 1343, 1600, 328, 2004, 1289]],
    ),
]


@pytest.mark.parametrize(("settings", "samples"), RELEASED)
def test_a_seed_gives_the_released_tokens(settings, samples):
    job = make_job(["abc"], 2, seed=7, max_new_tokens=6, share_rows=False, **settings)
    tokenizer = SimpleNamespace(**{**vars(TOKENIZER), "decode": lambda ids: "x" * len(ids)})
    decoder = Decoder(job, tokenizer, Arrays())
    rows = decoder.start(job.requests[0], share=False)
    while len(rows):
        state = decoder.rows
        scores = np.array([logits(state.tokens[row, : state.length[row]]) for row in rows])
        rows = decoder.step(scores, rows).going_on(rows)
    assert [list(made.token_ids) for made in decoder.take_finished()] == samples
