from hypothesis import given, settings
from hypothesis import strategies as st
from rig import specimen

from scaler.cluster.batch_search import largest


@settings(derandomize=True, database=None)
@given(boundary=st.integers(0, 5000), start=st.integers(1, 5000), limit=st.integers(1, 5000))
def test_the_search_finds_any_boundary_in_few_tries(boundary, start, limit):
    tried = []
    assert largest(lambda n: tried.append(n) or n <= boundary, start, limit) == min(boundary, limit)
    assert len(tried) == len(set(tried)) <= 26


def test_the_boundary_of_a_real_model_is_found_recorded_and_resumed(rig, tmp_path):
    sweep = (*specimen("limited", largest=11), "batch_size=max", "steps=1", "gpus=1,2")
    samples = rig.samples(*sweep, out=tmp_path)
    search = {s.settings["batch_size"]: s.status for s in samples if s.purpose == "search"}
    assert (search[11], search[12]) == ("ok", "oom")
    assert [s.settings["batch_size"] for s in samples if s.purpose == "measure"] == [11, 11]
    assert rig.samples(*sweep, out=tmp_path) == samples


def test_compared_rows_share_the_batch_of_the_tightest(rig):
    model = specimen("limited", largest=6, alone=5)
    samples = rig.samples(*model, "batch_size=max", "steps=1", "gpus=1,2")
    assert [(s.settings["batch_size"], s.status) for s in samples[-2:]] == [(5, "ok")] * 2


def test_a_model_that_never_fits(rig):
    last = rig.samples(*specimen("limited", largest=0), "batch_size=max", "steps=1")[-1]
    assert (last.purpose, last.status, last.settings["batch_size"]) == ("measure", "oom", 1)
