"""The exceptions. The native module sets their fields, and one that a report lacks is None."""


class Error(Exception):
    """The base of all the package's exceptions.

    `file` and `line` are those of the wait or of the mistake.
    """

    kernel: str | None = None
    file: str | None = None
    line: int | None = None


class Failure(Error):
    """Queued work has failed, with all that was queued behind it. Their output is not to be used.

    Launches that are made after this has been raised work again.
    """


class Stalled(Failure):
    """A wait in a kernel passed its deadline, or can never end.

    Attributes:
        kind: What it waited at, such as "barrier", "signal", or "spin" for a loop of its own.
        deadline: The plan's, in seconds.
        deadlock: Why it can never end: "block_absent", "peer_gone", "cycle" or "overwritten".
        block, thread: The one that reported it.
        round: How many such waits it had begun.
        blocks, arrived, absent: A barrier's blocks, how many arrived, and the first that did not.
            A scan or a team's call names one absent block.
        expected, seen: The count that it waited for, and the one that it had reached.
        signal, cell: The index of the signal, or of the exchange's cell.
        address, value: The word that a spin loop was polling, and the bits that it last read.
        argument, offset: The pointer from which that address came, and the bytes between the two.
    """

    kind: str
    deadline: float
    deadlock: str | None = None
    block: int | None = None
    thread: int | None = None
    round: int | None = None
    blocks: int | None = None
    arrived: int | None = None
    absent: list[int] | None = None
    expected: int | None = None
    seen: int | None = None
    signal: int | None = None
    cell: int | None = None
    address: int | None = None
    value: int | None = None
    argument: str | None = None
    offset: int | None = None


class BadIndex(Failure):
    """A kernel used `index` in a span of `length` elements."""

    index: int
    length: int
    block: int | None = None
    thread: int | None = None


class KernelError(Failure):
    """A kernel misused a primitive, as by filling a work queue, or calling with part of a block."""


class Cancelled(Failure):
    """The work was cancelled, or it was a job or a service that was dropped unfinished."""


class Expired(Error, TimeoutError):
    """The host waited for a running kernel, and the deadline passed or the peer had gone."""

    deadline: float
    deadlock: str | None = None


class TimedOut(Error, TimeoutError):
    """A `timeout` passed. The work goes on, and `progress` says how far it has got."""

    progress: str


class Closed(Error):
    """No more messages can pass through the channel."""


class DoesNotFit(Error):
    """A cooperative grid has `needed` blocks, but `resource` lets only `capacity` be resident."""

    needed: int
    capacity: int
    resource: str


class WouldStall(Error):
    """The work could leave a kernel waiting forever, so it was not queued."""


class WaiterLive(Error):
    """The call needs a moment with no waiting kernel, and `kernel` did not end in time."""


class ArgumentError(Error, TypeError):
    """An argument, or a parameter list, does not suit the kernel."""


class InvalidPlan(Error, ValueError):
    """A configuration breaks a limit of the device or of the kernel."""


class InvalidValue(Error, ValueError):
    """Some other value cannot be used."""


class OutOfRange(Error, IndexError):
    """An index lies outside the signals or the mapped words."""


class CompileError(Error):
    """The source does not compile. `log` has the compiler's messages."""

    log: str


class CompileWarning(UserWarning):
    """The compiler's warnings."""


class ImageError(Error):
    """The PTX, the cubin or the fatbin cannot be loaded on this device."""


class Unsupported(Error):
    """The device, the driver or NVRTC is missing, or lacks a feature."""


class OutOfMemory(Error, MemoryError):
    """An allocation failed."""


class DriverError(Error):
    """A driver call failed with `code`. The device is still usable."""

    code: int


class ContextLost(Error):
    """A fault, or in the simulator a race, has ended all use of the device by this process."""

    code: int


class Forked(Error):
    """This process was forked from one that had opened a device."""
