"""How cuBLAS's logs spell types and addresses."""

BLOCK_START = "I! cuBLAS (v"

_TYPES = {
    "R_64F": "f64",
    "R_32F": "f32",
    "R_16F": "f16",
    "R_16BF": "bf16",
    "R_8F_E4M3": "f8e4m3",
    "R_8F_E5M2": "f8e5m2",
    "R_4F_E2M1": "f4e2m1",
    "R_32I": "i32",
    "R_8I": "i8",
    "C_32F": "c32",
    "C_64F": "c64",
}
_COMPUTE_TYPES = {"16F": "f16", "32F": "f32", "32F_FAST_TF32": "tf32", "64F": "f64", "32I": "i32"}


def type_name(spelled: str) -> str:
    """Name a type such as `CUDA_R_16BF(14)` or `R_16BF`."""
    name = spelled.partition("(")[0].removeprefix("CUDA_")
    return _TYPES.get(name, name.lower())


def compute_type_name(spelled: str) -> str:
    """Name a compute type such as `CUBLAS_COMPUTE_32F(68)` or `COMPUTE_32F`."""
    name = spelled.partition("(")[0].removeprefix("CUBLAS_").removeprefix("COMPUTE_")
    return _COMPUTE_TYPES.get(name) or type_name(name)


def alignment(address: str) -> int:
    """Give the alignment, up to 16, of an address such as `0X7F10` or `POINTER (IN HEX:0x0x7f10)`."""
    digits = address.lower().rpartition("x")[2].rstrip(") ")
    value = (0 if "nil" in digits else int(digits, 16)) | 16
    return value & -value


def count(text: str) -> int:
    """Parse a size."""
    if not 0 <= int(text) < 1 << 62:
        raise ValueError(f"{text} is not a size")
    return int(text)
