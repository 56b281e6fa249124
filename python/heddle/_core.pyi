# Written by ./dev docs, from python/src/.
# mypy: disable-error-code="override, overload-cannot-match, overload-overlap, type-arg"
from numpy.typing import NDArray
from collections.abc import Callable, Mapping, Sequence
import os
from typing import Any, overload


version: str = '0.1.1'

class Type:
    """An element and a shape, such as q4_0[1536,576] or f32[m,576]."""

    @overload
    def __init__(self, text: str) -> None: ...

    @overload
    def __init__(self, element: str, shape: Sequence[int | str]) -> None: ...

    @property
    def element(self) -> str: ...

    @property
    def shape(self) -> tuple[int | str, ...]:
        """A named size is its text."""

    @property
    def packed_bytes(self) -> int:
        """The length of what `Tensor.packed` gives."""

    def term(self, axis: int) -> object:
        """
        A size as a number, a name, or a tuple of an operation and its operands.
        """

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

    def __repr__(self) -> str: ...

def formats() -> list[str]:
    """
    The formats that have a name of their own. Schemes such as q4s/b32/f16 are not listed.
    """

def block_length(arg: str, /) -> int: ...

def attribute_text(arg0: str, arg1: object, /) -> str: ...

class Device:
    """A GPU, or software that stands in for one."""

    @property
    def id(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def is_software(self) -> bool: ...

    @property
    def compiles(self) -> int:
        """How many kernels it has compiled, or loaded from the disk."""

    @property
    def allocated_bytes(self) -> int: ...

    def wait(self) -> None:
        """Waits for all the work that it was given."""

    def __repr__(self) -> str: ...

def device(id: Device | str | None = None) -> Device:
    """
    Such as cuda:0, vulkan, cuda-sim:sm_90a or reference. With no id, the one that calls use.
    """

def set_device(device: Device | str | None) -> None:
    """
    Chooses where calls run. None goes back to HEDDLE_DEVICE, or else the fastest.
    """

def devices() -> list[str]:
    """The ids of those that can be used, the fastest first."""

class Tensor:
    """A tensor of any element or format, on the host or on a device."""

    @property
    def type(self) -> Type: ...

    @property
    def element(self) -> str: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def device(self) -> Device | None:
        """None on the host."""

    def to(self, device: Device | str) -> Tensor:
        """A copy on that device, or on the 'host'."""

    def astype(self, element: str) -> Tensor:
        """Converts or quantises, on the host."""

    def numpy(self) -> NDArray[Any]:
        """A copy of its values. Those of a format, and of bf16, are float32."""

    def packed(self) -> Tensor:
        """
        Its bytes. An op takes them in any library's array, as the pair (bytes, type).
        """

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]: ...

    def __reduce__(self) -> tuple[Any, ...]: ...

    def __dlpack__(self, **asked: object) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __repr__(self) -> str: ...

def unpacked(arg0: object, arg1: str, /) -> Tensor: ...

def tensor(array: object) -> Tensor:
    """
    Copies an array that is on the host, and shares one that is on a CUDA card.
    """

def random(type: str, seed: int = 0) -> Tensor:
    """Floats in [-1, 1), or integers up to 127 in size, in any format."""

class File:
    def __init__(self, arg: str | os.PathLike, /) -> None: ...

    def names(self) -> list[str]: ...

    def metadata(self) -> dict[str, str]: ...

    def contains(self, arg: str, /) -> bool: ...

    def note(self, arg: str, /) -> str: ...

    def read(self, arg0: str, arg1: bool, /) -> Tensor: ...

def save(arg0: str | os.PathLike, arg1: dict, arg2: Mapping[str, str], /) -> None: ...

class Op:
    """A registered op. `heddle ops ID` describes it."""

    @property
    def id(self) -> str: ...

    @property
    def summary(self) -> str: ...

    @property
    def operands(self) -> list[str]: ...

    @property
    def optional_operands(self) -> list[str]: ...

    @property
    def attributes(self) -> list[str]: ...

    @property
    def outputs(self) -> list[str]:
        """One that has an operand's name updates that."""

    @property
    def optional_outputs(self) -> list[str]: ...

    def __call__(self, *operands: object, **named: object) -> Any:
        """
        Operands go by position or name. Attributes, `device` and `schedule` go by name.
        """

    def infer(self, operands: Mapping[str, Type], attributes: dict[str, Any] = {}) -> list[Type]:
        """The types of its outputs."""

    def source(self, target: str, /, **named: object) -> str:
        """
        Its CUDA C or GLSL, for the operands' types and the attributes, which go by name.
        """

    def __repr__(self) -> str: ...

def op(id: str) -> Op:
    """The op of that id, such as nn.linear."""

def has_ops_from(arg: str, /) -> bool: ...

def op_ids() -> list[str]: ...

def load_library(path: str | os.PathLike) -> None:
    """Adds the ops and formats of an op library."""

class CompiledGraph:
    """A graph on a device. Named sizes take their values from each call."""

    @property
    def device(self) -> Device: ...

    def __call__(self, *inputs: object, **named: object) -> Any:
        """Gives its output, or a tuple of several."""

class Graph:
    """A graph of ops. str() gives its text."""

    def __init__(self, text: str, /, **lets: object) -> None: ...

    @staticmethod
    def load(path: str | os.PathLike[str], /, **lets: object) -> Graph: ...

    def save(self, path: str | os.PathLike, comments: Sequence[str] = []) -> None: ...

    @property
    def inputs(self) -> dict[str, Type]: ...

    @property
    def constants(self) -> dict[str, Type]: ...

    @property
    def states(self) -> dict[str, Type]: ...

    @property
    def outputs(self) -> list[str]: ...

    def after(self, passes: Sequence[str] = ['default'], target: str = 'portable') -> Graph:
        """The graph as those passes leave it."""

    def compile(self, weights: object | None = None, device: Device | str | None = None, passes: Sequence[str] = ['default']) -> CompiledGraph:
        """`weights` maps each const input's name to an array."""

    def __str__(self) -> str: ...

class Value:
    """A value in a graph that is being built."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> Type: ...

    def __repr__(self) -> str: ...

class GraphBuilder:
    """Composes a graph, and checks each node as it is added."""

    def __init__(self, name: str) -> None: ...

    def call(self, op: str, /, *operands: Value | float, **named: object) -> Any:
        """Adds a node, and gives its result, or a list of several."""

    def finish(self, **outputs: Value) -> Graph: ...

    def input(self, name: str, type: Type | str) -> Value: ...

    def constant(self, name: str, type: Type | str) -> Value: ...

    def state(self, name: str, type: Type | str) -> Value: ...

class Expr:
    """A value in a kernel. A Python number takes the type of what it meets."""

    @property
    def type(self) -> str: ...

    def astype(self, type: str) -> Expr: ...

    def view(self, type: str) -> Expr:
        """The same bits as another type."""

    def __add__(self, arg: Expr | float, /) -> Expr: ...

    def __radd__(self, arg: Expr | float, /) -> Expr: ...

    def __sub__(self, arg: Expr | float, /) -> Expr: ...

    def __rsub__(self, arg: Expr | float, /) -> Expr: ...

    def __mul__(self, arg: Expr | float, /) -> Expr: ...

    def __rmul__(self, arg: Expr | float, /) -> Expr: ...

    def __mod__(self, arg: Expr | float, /) -> Expr: ...

    def __rmod__(self, arg: Expr | float, /) -> Expr: ...

    def __truediv__(self, arg: Expr | float, /) -> Expr: ...

    def __rtruediv__(self, arg: Expr | float, /) -> Expr: ...

    def __floordiv__(self, arg: Expr | float, /) -> Expr: ...

    def __rfloordiv__(self, arg: Expr | float, /) -> Expr: ...

    def __and__(self, arg: Expr | float, /) -> Expr: ...

    def __rand__(self, arg: Expr | float, /) -> Expr: ...

    def __or__(self, arg: Expr | float, /) -> Expr: ...

    def __ror__(self, arg: Expr | float, /) -> Expr: ...

    def __xor__(self, arg: Expr | float, /) -> Expr: ...

    def __rxor__(self, arg: Expr | float, /) -> Expr: ...

    def __lshift__(self, arg: Expr | float, /) -> Expr: ...

    def __rlshift__(self, arg: Expr | float, /) -> Expr: ...

    def __rshift__(self, arg: Expr | float, /) -> Expr: ...

    def __rrshift__(self, arg: Expr | float, /) -> Expr: ...

    def __eq__(self, arg: Expr | float, /) -> Expr: ...

    def __ne__(self, arg: Expr | float, /) -> Expr: ...

    def __lt__(self, arg: Expr | float, /) -> Expr: ...

    def __le__(self, arg: Expr | float, /) -> Expr: ...

    def __gt__(self, arg: Expr | float, /) -> Expr: ...

    def __ge__(self, arg: Expr | float, /) -> Expr: ...

    def __neg__(self) -> Expr: ...

    def __abs__(self) -> Expr: ...

    def __pow__(self, arg: int, /) -> Expr: ...

    def __invert__(self) -> Expr: ...

    def __bool__(self) -> bool: ...

class Tile:
    """
    A matrix that a whole workgroup computes with. Shapes broadcast as in NumPy.
    """

    def __add__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __radd__(self, arg: Expr | float, /) -> Tile: ...

    def __sub__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rsub__(self, arg: Expr | float, /) -> Tile: ...

    def __mul__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rmul__(self, arg: Expr | float, /) -> Tile: ...

    def __mod__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rmod__(self, arg: Expr | float, /) -> Tile: ...

    def __truediv__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rtruediv__(self, arg: Expr | float, /) -> Tile: ...

    def __floordiv__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rfloordiv__(self, arg: Expr | float, /) -> Tile: ...

    def __and__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rand__(self, arg: Expr | float, /) -> Tile: ...

    def __or__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __ror__(self, arg: Expr | float, /) -> Tile: ...

    def __xor__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rxor__(self, arg: Expr | float, /) -> Tile: ...

    def __lshift__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rlshift__(self, arg: Expr | float, /) -> Tile: ...

    def __rshift__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __rrshift__(self, arg: Expr | float, /) -> Tile: ...

    def __eq__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __ne__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __lt__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __le__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __gt__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __ge__(self, arg: Tile | Expr | float, /) -> Tile: ...

    def __neg__(self) -> Tile: ...

    def __abs__(self) -> Tile: ...

    def __pow__(self, arg: int, /) -> Tile: ...

    def __invert__(self) -> Tile: ...

    def __bool__(self) -> bool: ...

    @property
    def type(self) -> str: ...

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def T(self) -> Tile: ...

    def row_sum(self) -> Tile: ...

    def row_max(self) -> Tile: ...

    def reduce(self, axis: int, combine: Callable[[Expr | float, Expr | float], Expr | float]) -> Tile: ...

    def scan(self, axis: int, combine: Callable[[Expr | float, Expr | float], Expr | float]) -> Tile: ...

    def astype(self, type: str) -> Tile: ...

    def slice(self, shape: tuple[int, int], row: int, col: int) -> Tile: ...

    def set(self, value: Tile | Expr | float) -> None:
        """Changes a variable: a tile that zeros, fill or variable made."""

    def __matmul__(self, arg: Tile, /) -> Tile: ...

@overload
def exp(x: Expr | float) -> Expr: ...

@overload
def exp(x: Tile) -> Tile: ...

@overload
def exp2(x: Expr | float) -> Expr: ...

@overload
def exp2(x: Tile) -> Tile: ...

@overload
def log(x: Expr | float) -> Expr: ...

@overload
def log(x: Tile) -> Tile: ...

@overload
def log2(x: Expr | float) -> Expr: ...

@overload
def log2(x: Tile) -> Tile: ...

@overload
def sqrt(x: Expr | float) -> Expr: ...

@overload
def sqrt(x: Tile) -> Tile: ...

@overload
def rsqrt(x: Expr | float) -> Expr: ...

@overload
def rsqrt(x: Tile) -> Tile: ...

@overload
def tanh(x: Expr | float) -> Expr: ...

@overload
def tanh(x: Tile) -> Tile: ...

@overload
def erf(x: Expr | float) -> Expr: ...

@overload
def erf(x: Tile) -> Tile: ...

@overload
def sin(x: Expr | float) -> Expr: ...

@overload
def sin(x: Tile) -> Tile: ...

@overload
def cos(x: Expr | float) -> Expr: ...

@overload
def cos(x: Tile) -> Tile: ...

@overload
def floor(x: Expr | float) -> Expr: ...

@overload
def floor(x: Tile) -> Tile: ...

@overload
def ceil(x: Expr | float) -> Expr: ...

@overload
def ceil(x: Tile) -> Tile: ...

@overload
def trunc(x: Expr | float) -> Expr: ...

@overload
def trunc(x: Tile) -> Tile: ...

@overload
def rint(x: Expr | float) -> Expr: ...

@overload
def rint(x: Tile) -> Tile: ...

@overload
def minimum(a: Expr | float, b: Expr | float) -> Expr: ...

@overload
def minimum(a: Tile | Expr | float, b: Tile | Expr | float) -> Tile: ...

@overload
def maximum(a: Expr | float, b: Expr | float) -> Expr: ...

@overload
def maximum(a: Tile | Expr | float, b: Tile | Expr | float) -> Tile: ...

@overload
def where(condition: Expr | float, a: Expr | float, b: Expr | float) -> Expr: ...

@overload
def where(condition: Tile | Expr | float, a: Tile | Expr | float, b: Tile | Expr | float) -> Tile: ...

@overload
def ceil_div(a: int, b: int) -> int: ...

@overload
def ceil_div(a: Expr | float, b: Expr | float) -> Expr: ...

def fma(a: Expr | float, b: Expr | float, c: Expr | float) -> Expr: ...

def is_nan(x: Expr | float) -> Expr: ...

def popcount(x: Expr | float) -> Expr: ...

def leading_zeros(x: Expr | float) -> Expr: ...

def shuffle(x: Expr | float, lane: Expr | float, width: int) -> Expr: ...

def shuffle_xor(x: Expr | float, mask: int, width: int) -> Expr: ...

def reduce_add(x: Expr | float, width: int) -> Expr: ...

def reduce_min(x: Expr | float, width: int) -> Expr: ...

def reduce_max(x: Expr | float, width: int) -> Expr: ...

def dot(a: Tile, b: Tile, addend: Tile | Expr | float = 0) -> Tile:
    """addend + a @ b, in f32, or in i32 for integers."""

def elementwise(arg0: str, arg1: Callable[[Sequence[Expr | float]], Expr | float], arg2: Sequence[Tile | Expr | float], /) -> Tile: ...

class Source:
    """An input of a kernel. A format is decoded as it is read."""

    @property
    def type(self) -> str: ...

    @property
    def shape(self) -> tuple[Any, ...]:
        """A size is an int, or an Expr if each call gives it."""

    def astype(self, type: str) -> Source: ...

    def __getitem__(self, arg: Expr | float | Sequence[Expr | float], /) -> Any:
        """One value, or with fewer indices a Source of the last axes."""

    def __iter__(self) -> None: ...

class Sink:
    """An output of a kernel. Values are converted to its type."""

    @property
    def shape(self) -> tuple[Any, ...]:
        """A size is an int, or an Expr if each call gives it."""

    def __getitem__(self, arg: Expr | float | Sequence[Expr | float], /) -> Sink:
        """A Sink of the last axes."""

    def __setitem__(self, arg0: Expr | float | Sequence[Expr | float], arg1: Expr | float, /) -> None: ...

class Loop:
    def __iter__(self) -> Loop: ...

    def __next__(self) -> Expr: ...

class Tiles:
    """Loads, stores and makes the tiles of a workgroup."""

    def load(self, matrix: Source, shape: tuple[int, int], row: Expr | float, col: Expr | float) -> Tile:
        """Past the matrix's ends the tile is zeros."""

    def store(self, matrix: Sink, tile: Tile, row: Expr | float, col: Expr | float) -> None:
        """Stores what lies inside the matrix."""

    def row_indices(self, count: int) -> Tile: ...

    def col_indices(self, count: int) -> Tile: ...

    def fill(self, shape: tuple[int, int], value: Expr | float, type: str = 'f32') -> Tile: ...

    def zeros(self, shape: tuple[int, int], type: str = 'f32') -> Tile: ...

    def variable(self, initial: Tile) -> Tile: ...

    def pipeline(self, start: Expr | float, end: Expr | float, step: int) -> Loop:
        """
        A loop whose products' operands are loaded ahead. Its body is traced several times.
        """

class Var:
    """A variable, which carries a value through loops and out of branches."""

    def get(self) -> Expr: ...

    def set(self, value: Expr | float) -> None: ...

class Memory:
    """An array of a workgroup, or of one invocation."""

    def __getitem__(self, arg: Expr | float, /) -> Expr: ...

    def __setitem__(self, arg0: Expr | float, arg1: Expr | float, /) -> None: ...

    def __iter__(self) -> None: ...

    def atomic_add(self, index: Expr | float, value: Expr | float) -> Expr:
        """Updates an integer, and gives its old value."""

    def atomic_min(self, index: Expr | float, value: Expr | float) -> Expr:
        """Updates an integer, and gives its old value."""

    def atomic_max(self, index: Expr | float, value: Expr | float) -> Expr:
        """Updates an integer, and gives its old value."""

class TilePasses:
    def __iter__(self) -> TilePasses: ...

    def __next__(self) -> Tiles: ...

class Places:
    def __iter__(self) -> Places: ...

    def __next__(self) -> tuple[Expr, ...]: ...

class Block:
    def __enter__(self) -> None: ...

    def __exit__(self, *error: object) -> None: ...

class Builder:
    """Composes one kernel."""

    @property
    def target(self) -> str: ...

    def workgroup(self, x: int, y: int = 1, z: int = 1) -> None:
        """By default it has 64 invocations."""

    def grid(self, x: Expr | float, y: Expr | float = 1, z: Expr | float = 1) -> None: ...

    def local_index(self) -> Expr: ...

    def local_id(self, axis: int) -> Expr: ...

    def group_id(self, axis: int) -> Expr: ...

    def global_id(self, axis: int) -> Expr: ...

    def constant(self, type: str, value: Expr | float) -> Expr: ...

    def barrier(self) -> None: ...

    def var(self, initial: Expr | float) -> Var: ...

    def shared(self, type: str, count: int) -> Memory: ...

    def local(self, type: str, count: int) -> Memory: ...

    def if_(self, condition: Expr | float) -> Block: ...

    def else_(self) -> Block: ...

    def while_(self, condition: Callable[[], Expr | float]) -> Block: ...

    def range(self, start: Expr | float, end: Expr | float | None = None, step: int = 1) -> Loop:
        """A loop on the device. Python's own range unrolls."""

    def each(self, output: Sink) -> Places:
        """
        Gives each place of an output to one invocation, and sizes the grid to suit.
        """

    def tiles(self, type: str, accumulator: tuple[int, int], stages: int | None = None) -> TilePasses:
        """
        Passes over a body in the tile language, whose products of that type add to a tile of that shape.
        """

class Report:
    """It is true if something passed and nothing failed."""

    def __bool__(self) -> bool: ...

    def __repr__(self) -> str: ...

    @property
    def passed(self) -> int: ...

    @property
    def failed(self) -> int: ...

    @property
    def skipped(self) -> int: ...

def register_kernel(id: str, summary: str, inputs: Sequence[tuple[str, str]], outputs: Sequence[tuple[str, str]], attributes: Mapping[str, str], kernel: Callable, reference: Callable | None, cases: dict) -> None: ...

def conform(ops: str, devices: Sequence[str] = ['reference'], cases: str = '*', seed: int = 0) -> Report:
    """
    Proves the ops that match a glob. The reference device and cuda-sim also find races.
    """

def run_command(arguments: Sequence[str]) -> int: ...
