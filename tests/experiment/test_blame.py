"""Each failure gets the class of its cause, also beside the lines of what it causes."""

import pytest

from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.judge import judge
from kernelscope.experiment.outcome import Metric, Reading

LINES = {
    "gpu_runtime_error": [
        "CUDA error: invalid argument",
        "ROCm error: invalid argument",
        "torch.AcceleratorError: HIP error: invalid argument",
        "RuntimeError: CUDA driver error: invalid argument",
        "CUDA error (hopper/launch.h:188): invalid argument",
        "RuntimeError: Triton Error [CUDA]: invalid argument",
        "RuntimeError: Triton Error [HIP]:  Code: 1, Messsage: invalid argument",
        "ncclUnhandledCudaError: Call to CUDA function failed.",
        "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        "ggml/src/ggml-cuda/ggml-cuda.cu:102: CUDA error",
        "cudaMalloc failed: invalid argument\nerror loading model: unable to allocate ROCm0 buffer",
        "error loading model: vk::PhysicalDevice::createDevice: ErrorExtensionNotPresent",
        "error loading model: vk::Device::createComputePipeline: ErrorUnknown",
        "terminate called after throwing an instance of 'vk::InitializationFailedError'",
        "ggml_vulkan: Compute pipeline creation failed for flash_attn_f32_f16_D64",
        "MIOpen(HIP): Error [BuildHip] HIPRTC status = HIPRTC_ERROR_COMPILATION (6), source file: a.cpp",
        "MIOpen Error: convolutionocl.cpp:275: No suitable algorithm was found",
        "RuntimeError: miopenStatusUnknownError",
        "triton.runtime.errors.PTXASError: PTXAS error: Internal Triton PTX codegen error",
    ],
    "allocation_limit": [
        "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131072, Hardware limit: 1",
        "No valid triton configs. OutOfMemoryError: out of resource: triton_mm Required: 131072",
        "Internal Triton PTX codegen error\nptxas fatal : Register allocation failed with register count of '255'",
        "CUDA error: too many resources requested for launch",
        "error loading model: Shared memory size too small for matrix multiplication.",
    ],
    "out_of_memory": [
        "ValueError: Free memory on device (3/4 GiB) on startup is less than desired GPU memory utilization",
        "ValueError: No available memory for the cache blocks.",
        "16 GiB KV cache is needed, which is larger than the available KV cache memory (5 GiB).",
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
        "Exception: Capture cuda graph failed: CUDA out of memory.",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "RuntimeError: miopenStatusAllocFailed",
        "Autotuning failed with out of resource: shared memory\ntorch.OutOfMemoryError: HIP out of memory.",
    ],
    "device_lost": ["error loading model: vk::Queue::submit: ErrorDeviceLost"],
    "gpu_hang": ["Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)"],
    "no_gpu": ["RuntimeError: Failed to infer device type", "No accelerator (CUDA, XPU, HPU) is available."],
    "missing_gpu_kernels": ["ValueError: The quantization method fp8 is not supported for the current GPU."],
}
AFTERMATH = """
llama_model_load_from_file_impl: failed to load model
RuntimeError: Engine core initialization failed. See root cause above.
ConnectionRefusedError: [Errno 111] Connection refused
under load, the server exited with code 1
"""
USERS = {
    "error: invalid argument: --flash": "bad_arguments",
    "vllm serve: error: argument --dtype: invalid choice: 'x'": "bad_arguments",
    "User-specified max_model_len (9) is greater than the derived max_model_len (8)": "bad_arguments",
    "This model's maximum context length is 2048 tokens.": "bad_arguments",
    "Model architectures ['X'] are not supported for now. Supported architectures: []": "model_load",
    "OSError: x is not a local folder and is not a valid model identifier": "model_load",
    "error loading model: tensor 'output.weight' data is not within the file bounds": "model_load",
    "ImportError: _C.abi3.so: undefined symbol: _ZN3c10": "command_missing",
    "/usr/bin/python3: No module named sglang": "command_missing",
    "OSError: [Errno 98] Address already in use": "connect_failed",
    "write error: invalid argument": "no_result",
}


def blame(text):
    return judge(text, Reading(), Signatures(), exit_code=1).failure.name


@pytest.mark.parametrize(("name", "line"), [(name, line) for name, lines in LINES.items() for line in lines])
def test_a_fault_of_the_stack_outranks_its_aftermath(name, line):
    assert blame(line) == blame(line + AFTERMATH) == name
    assert Signatures().explain(name).advice


@pytest.mark.parametrize(("line", "name"), USERS.items())
def test_the_users_own_mistakes_stay_theirs(line, name):
    assert blame(line) == name


@pytest.mark.parametrize(
    "line",
    [
        "MIOpen(HIP): Warning [IsEnoughWorkspace] Solver <GemmFwdRest>, workspace required: 1228800",
        "Autotuning failed with out of resource: shared memory, Required: 131072",
        "E0101 torch/_inductor/select_algorithm.py:2134] [0/0] OutOfMemoryError: out of resource: triton_mm",
        "Scheduler watchdog timeout (self.watchdog_timeout=30, self.soft=True)",
        "Warning: context_length (9) is greater than the derived context_length (8). This may lead to CUDA errors.",
        "Ignore import error when loading sglang.srt.models.x: No module named 'y'",
        "Failed to import from vllm._C: ModuleNotFoundError(\"No module named 'vllm._C'\")",
    ],
)
def test_noise_fails_no_imported_run(line):
    assert judge(line, Reading([Metric("speed", 1)]), Signatures()).status == "ok"
