import ctypes
import os

import pytest
from harness import Sandbox


@pytest.fixture(scope="session")
def gpu_count():
    """Asks CUDA itself, so that a fault in safelaunch's own reading cannot skip its tests."""
    count = ctypes.c_int()
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    return count.value if cuda.cuInit(0) == 0 and cuda.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


@pytest.fixture
def box(tmp_path, gpu_count):
    if gpu_count == 0:
        pytest.skip("needs a real NVIDIA GPU")
    sandbox = Sandbox(tmp_path)
    yield sandbox
    sandbox.close()


@pytest.fixture
def allowed():
    """The harness drops CUDA_VISIBLE_DEVICES, and these tests must stay on the GPUs that they were given."""
    return {name: os.environ[name] for name in ["CUDA_VISIBLE_DEVICES"] if name in os.environ}
