from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kernelscope.core.gemm import CublasCall, dense_gemm
from kernelscope.gemm.cuda.scope import why_not_tunable
from kernelscope.gemm.cuda.wire import ACTIVATION_CODES, KEY_WORDS, TYPE_CODES, decode_key, encode_key

sizes, types = st.integers(1, 1 << 20), st.sampled_from(sorted(TYPE_CODES))
calls = st.builds(
    CublasCall,
    api=st.sampled_from(["cublas", "cublaslt"]),
    alignment=st.tuples(*[st.sampled_from([2, 4, 16])] * 5),
    **dict.fromkeys(("math_mode", "pointer_mode", "sm_count_target", "workspace_bytes"), sizes),
    **dict.fromkeys(("fast_accumulate", "out_of_place", "special", "algo_restricted"), st.booleans()),
)
gemms = st.builds(
    replace,
    st.builds(
        dense_gemm, sizes, sizes, sizes, st.just("f16"), st.sampled_from(["NN", "NT", "TN", "TT"]), sizes
    ),
    **dict.fromkeys(("a_type", "b_type", "c_type", "d_type"), types),
    bias_type=st.none() | types,
    activation=st.sampled_from(list(ACTIVATION_CODES)),
    scale_a=st.sampled_from([None, "scalar", "vector"]),
    beta_zero=st.booleans(),
    cublas=calls,
)


@given(gemms)
def test_a_key_holds_the_whole_problem(gemm):
    assert decode_key(encode_key(gemm)) == gemm


@given(st.integers(0, KEY_WORDS - 1), st.integers(2, 200))
def test_a_key_is_tunable_only_if_it_comes_back_unchanged(place, value):
    key = list(encode_key(dense_gemm(64, 64, 64, "bf16")))
    key[place] = 1 if isinstance(key[place], bool) else value
    gemm = decode_key(key)
    assert why_not_tunable(gemm) or list(encode_key(gemm)) == key
