"""Registers a Python function with XLA's CPU runtime, through its foreign function interface.

That is a stable binary interface. The structures are those of `xla/ffi/api/c_api.h`, which ships with TensorFlow, each
as far as the last field that is used here. Check them against it when raising the bound on TensorFlow.
"""

import ctypes
import functools
import platform
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import tensorflow as tf

AVAILABLE = (platform.system(), platform.machine()) == ("Linux", "x86_64")  # Where it has been tried.
_MAJOR, _MINOR = 0, 4


def _structure(**fields: Any) -> Any:
    """Every one begins with its size, and a list of extensions."""
    members = {"size": c_size_t, "extension": c_void_p, **fields}
    return type("Structure", (ctypes.Structure,), {"_fields_": list(members.items())})


_Version = _structure(major=c_int, minor=c_int)
_Metadata: Any = type("Metadata", (ctypes.Structure,), {"_fields_": [("size", c_size_t), ("version", _Version)]})
_Extension = type(
    "Extension", (ctypes.Structure,), {"_fields_": [("header", c_void_p * 3), ("metadata", POINTER(_Metadata))]}
)
_Buffers = _structure(count=c_int64, types=c_void_p, each=POINTER(POINTER(_structure(dtype=c_int, data=c_void_p))))
_Frame = _structure(api=c_void_p, context=c_void_p, stage=c_int, arguments=_Buffers, results=_Buffers)
_Handler = ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))
_Registration = _structure(
    name=c_char_p,
    name_length=c_size_t,
    platform=c_char_p,
    platform_length=c_size_t,
    earlier_stages=c_void_p * 3,
    execute=_Handler,
    record=c_void_p,
    traits=ctypes.c_uint32,
)
_Api = _structure(
    version=_Version,
    internal=c_void_p,
    errors=c_void_p * 3,
    register=ctypes.CFUNCTYPE(c_void_p, POINTER(_Registration)),
)
_handlers: list[Any] = []  # XLA keeps only their addresses.


@functools.cache
def _api() -> Any:
    get = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2"))).XLA_FFI_GetApi
    get.restype = POINTER(_Api)
    return get().contents


def register(name: str, function: Callable[[list[int], list[int]], None]) -> None:
    """Makes `name` a custom call. `function` gets the addresses of its arguments and results, and must not raise."""

    @_Handler
    def handler(pointer: Any) -> None:
        frame = pointer[0]
        if frame.extension:  # There is only one kind: XLA is asking which version this was written for.
            version = ctypes.cast(frame.extension, POINTER(_Extension))[0].metadata[0].version
            version.size, version.major, version.minor = ctypes.sizeof(version), _MAJOR, _MINOR
        else:
            function(_addresses(frame.arguments), _addresses(frame.results))

    _handlers.append(handler)
    size, host = ctypes.sizeof(_Registration), b"Host"
    if _api().register(_Registration(size, None, name.encode(), len(name), host, len(host), execute=handler)):
        raise RuntimeError(f"XLA refused the custom call {name}")


def _addresses(buffers: Any) -> list[int]:
    return [buffer[0].data for buffer in buffers.each[: buffers.count]]
