from hypothesis import given, seed
from hypothesis import strategies as st

from overt.records import SampleId
from overt.runs.store.sample_set import SampleSet

NUMBERS = st.sampled_from([-1, 0, 1, 5, 1023, 1024, 1025, 10**12])
IDS = st.lists(st.builds(SampleId, st.sampled_from("ab"), st.sampled_from("pq"), NUMBERS))


@seed(0)
@given(IDS, IDS)
def test_it_holds_what_a_set_holds(added, removed):
    samples, expected = SampleSet(added), set(added) - set(removed)
    for sample in removed:
        samples.discard(sample)
    assert sorted(samples) == sorted(expected)
    assert len(samples) == len(expected)
    assert {sample for sample in added + removed if tuple(sample) in samples} == expected
