from kernelscope import analyze
from kernelscope.report.kernel_labels import kernel_labels


def test_names_that_begin_alike_differ_within_a_columns_width(shared_data):
    for trace in ("h100_llama_generate", "mi250_train"):
        names = [k.display_name for k in analyze(shared_data / f"profiles/kineto/{trace}.json.gz").kernels]
        before, after = ({name[:64] for name in column} for column in (names, kernel_labels(names)))
        assert len(after) > max(len(before), 0.85 * len(names))


def test_a_short_name_only_loses_its_namespaces():
    assert kernel_labels(["void at::native::fill<float>(float*)", "k"]) == ["fill<float>(float*)", "k"]


def test_generated_names_keep_the_parts_that_differ():
    names = [
        f"Cijk_Ailk_Bljk_BBS_BH_Bias_HAS_SAV_UserArgs_{tile}_MI16x16x1_SN_LDSB0" for tile in ("MT64", "MT32")
    ]
    assert kernel_labels(names) == ["Cijk … MT64", "Cijk … MT32"]
