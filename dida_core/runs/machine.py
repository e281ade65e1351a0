"""The device that a run trains on, and how to describe it in a record."""

import ctypes
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import torch

from dida_core.engine import precision
from dida_core.errors import DidaError
from dida_core.runs.fingerprint import PACKAGE


def find_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA when there is one. Asking for a device that is absent is an error."""
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    chosen = {"auto": "cuda:0" if "cuda:0" in present else "cpu", "cuda": "cuda:0"}.get(name, name)
    if chosen not in present:
        raise DidaError(f"this machine has no device {name!r}: it has {', '.join(present)}")
    return torch.device(chosen)


def find_devices(name: str = "auto") -> list[str]:
    """Those to spread jobs over: every GPU, unless one device is named."""
    chosen = find_device(name)
    spreads = chosen.type == "cuda" and ":" not in name
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())] if spreads else [str(chosen)]


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def describe(device: torch.device) -> dict[str, str | int]:
    """Each of these changes the arithmetic, and so the trained weights."""
    return {
        "device": device.type,
        "processor": torch.cuda.get_device_name(device) if device.type == "cuda" else _cpu_name(),
        "precision": str(precision(device)).removeprefix("torch."),
        "threads": torch.get_num_threads(),
    }


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return f"{model[1] if model else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in ("torch", "numpy", "pillow")}


def commit() -> str | None:
    """The commit of the package's checkout, if it is in one, marked when the package has been edited since."""
    if not (PACKAGE.parent / ".git").exists():
        return None
    head, edits = (
        subprocess.run(f"git {command}", shell=True, cwd=PACKAGE, capture_output=True, text=True).stdout.strip()
        for command in ("rev-parse --short=12 HEAD", "status --porcelain .")
    )
    return f"{head}-edited" if edits else head or None


def peak_megabytes() -> int | None:
    """The most main memory that this process has held."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
