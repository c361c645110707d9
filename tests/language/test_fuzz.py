import random

from hypothesis import given
from hypothesis import strategies as st
from support.mutations import WORDS, check_quietly, mutated


@given(st.one_of(st.text(), st.lists(st.sampled_from([*WORDS, "y", "x"])).map(" ".join)))
def test_any_text_without_a_table_is_refused_cleanly(text):
    assert check_quietly(text) is None


def test_slips_in_real_specs_give_a_model_or_an_error():
    generator = random.Random(1)
    outcomes = [check_quietly(mutated(generator)) for _ in range(500)]
    assert 20 < sum(outcome is not None for outcome in outcomes) < 480
