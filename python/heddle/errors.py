"""What heddle raises. Each message names the cause."""


class Error(Exception):
    """The base of them all."""


class InputError(Error, ValueError):
    """An operand, an attribute, a kernel or a file is wrong."""


class UnsupportedError(Error):
    """The request is sound, but heddle or this device cannot serve it."""


class CheckError(Error):
    """The reference device or the simulator caught a fault in a run, such as a race."""


class DeviceError(Error):
    """A device is missing, or its driver failed."""


class DeviceLostError(DeviceError):
    """The device is gone for the rest of this process."""


class OutOfMemoryError(Error, MemoryError):
    """The device has no room for an allocation."""


class ToolchainError(Error):
    """A compiler is missing, or it failed. NVRTC comes with `pip install heddle[cuda]`."""


class InternalError(Error):
    """heddle broke a rule of its own."""


# In the order of C++'s ErrorKind.
BY_KIND = (
    InputError,
    UnsupportedError,
    CheckError,
    DeviceError,
    DeviceLostError,
    OutOfMemoryError,
    ToolchainError,
    InternalError,
)
