"""The one place that imports onnxruntime, builds sessions and checks where they really run."""

import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import cache, partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tailrank.engine.arrays import Floats, aligned_floats
from tailrank.engine.errors import SetupError

Device = Literal["cpu", "cuda"]
Inputs = Iterable[tuple[str, "NDArray[Any] | DeviceArray"]]

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"


def _installed(distribution: str) -> bool:
    return any(True for _ in importlib.metadata.distributions(name=distribution))


@cache
def onnxruntime() -> Any:
    if _installed("onnxruntime") and _installed("onnxruntime-gpu"):
        raise SetupError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files. "
            "Run `pip uninstall onnxruntime onnxruntime-gpu`, then install one of them"
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime as runtime
    except ModuleNotFoundError:
        raise SetupError(
            "onnxruntime is not installed. Install tailrank with its `cpu` extra, or `gpu` for CUDA"
        ) from None
    return runtime


class DeviceArray:
    """Rows of floats that stay on one device. `host` is the same memory, and is empty for CUDA."""

    def __init__(self, rows: int, width: int, device: Device) -> None:
        self.shape = (rows, width)
        self.device = device
        values = onnxruntime().OrtValue
        self.host: Floats = aligned_floats(rows if device == "cpu" else 0, width)
        if device == "cpu":
            self.value = values.ortvalue_from_numpy(self.host)
        else:
            self.value = values.ortvalue_from_shape_and_type(self.shape, np.float32, device, 0)
        self._address: int = self.value.data_ptr()

    def address_of(self, row: int) -> int:
        return self._address + row * self.shape[1] * self.host.itemsize


class Session:
    """One ONNX graph on one device. A run uses only the calling thread, and many threads may run it."""

    def __init__(self, model: bytes, device: Device) -> None:
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Every call has new sizes, so a plan kept for each would only grow.
        options.enable_mem_pattern = False
        options.log_severity_level = 4
        if device == "cuda":
            self._session = _cuda_session(model, options)
        else:
            self._session = runtime.InferenceSession(model, options, providers=[_CPU])
        self._session.disable_fallback()
        self._outputs = [result.name for result in self._session.get_outputs()]
        # The Python wrapper's checks take a tenth of a query's time, and the native session repeats them.
        self._run, self._run_options = self._session._sess.run, runtime.RunOptions()

    def run(self, inputs: dict[str, NDArray[Any]]) -> list[Floats]:
        """For inputs that are all on the host."""
        results: list[Floats] = self._run(self._outputs, inputs, self._run_options)
        return results

    def prepared(self, inputs: dict[str, Floats], out: Floats) -> Callable[[], None]:
        """A run that reads and writes these host arrays in place. The caller keeps them alive."""
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_input(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        binding.bind_output(self._outputs[0], "cpu", 0, np.float32, out.shape, out.ctypes.data)
        return partial(self._session._sess.run_with_iobinding, binding._iobinding, self._run_options)

    def run_bound(self, inputs: Inputs, outputs: int = 1) -> list[Floats]:
        """Run on inputs that may be on the device, and bring the first outputs to the host."""
        binding = self._bind(inputs)
        for name in self._outputs[:outputs]:
            binding.bind_output(name, "cpu")
        self._session.run_with_iobinding(binding)
        results: list[Floats] = binding.copy_outputs_to_cpu()
        return results

    def run_into(
        self, inputs: dict[str, NDArray[Any]], table: DeviceArray, first_row: int, rows: int
    ) -> None:
        """Write the one output into rows of a table."""
        if table.device == "cpu":
            # A copy costs less than a binding.
            table.host[first_row : first_row + rows] = self.run(inputs)[0]
            return
        binding = self._bind(inputs.items())
        shape = (rows, table.shape[1])
        binding.bind_output(self._outputs[0], table.device, 0, np.float32, shape, table.address_of(first_row))
        self._session.run_with_iobinding(binding)

    def _bind(self, inputs: Inputs) -> Any:
        binding = self._session.io_binding()
        for name, value in inputs:
            if isinstance(value, DeviceArray):
                binding.bind_ortvalue_input(name, value.value)
            else:
                binding.bind_cpu_input(name, value)
        return binding


def _cuda_session(model: bytes, options: Any) -> Any:
    runtime = onnxruntime()
    if _CUDA not in runtime.get_available_providers():
        raise SetupError(
            "CUDA needs onnxruntime-gpu: uninstall onnxruntime, and install tailrank's `gpu` extra"
        )
    _preload_cuda()
    try:
        # TF32 would move scores by more than the promised 1e-4.
        providers = [(_CUDA, {"use_tf32": "0"}), _CPU]
        session = runtime.InferenceSession(model, options, providers=providers, enable_fallback=False)
    except Exception as error:
        raise SetupError(f"CUDA did not start: {error}") from None
    # The GPU wheel lists CUDA even where it cannot load it, and then runs on the CPU.
    if _CUDA not in session.get_providers():
        raise SetupError("CUDA did not start: onnxruntime found no usable GPU, driver or CUDA 13 libraries")
    return session


@cache
def _preload_cuda() -> None:
    # It prints what it cannot find, and standard output is for results.
    with redirect_stdout(sys.stderr):
        onnxruntime().preload_dlls()


def gpu_wheel_installed() -> bool:
    return _CUDA in onnxruntime().get_available_providers()
