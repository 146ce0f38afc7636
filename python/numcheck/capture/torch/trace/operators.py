"""What the tracer knows of an operator, from its schema and its name."""

import copy
import enum
import re
from collections.abc import Iterable
from typing import Any

import torch

# Each argument with its name in the schema. A list is given item by item.
Arguments = list[tuple[str, Any]]


class Effect(enum.Enum):
    COMPUTES = enum.auto()
    # It writes no value, as a view does not.
    NOTHING = enum.auto()
    # Its result is memory that nothing has written.
    ALLOCATES = enum.auto()
    # Its result holds values from outside PyTorch.
    ADOPTS = enum.auto()
    # Its results are not there until later.
    COMMUNICATES = enum.auto()


_MADE_OF_OTHERS = torch._C.DispatchKey.CompositeImplicitAutograd
_ALLOCATES = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_WRITES_NOTHING = re.compile(r"unsafe_(view|split\w*)|resize(_as)?|record_stream|wait_tensor")
# They take at most the shape of their first argument.
_OVERWRITES = re.compile(r"(copy|fill|zero|normal|uniform|random|exponential)_|\w+_like|new_\w+")
# Their schemas do not say that they write the running statistics.
_BATCH_NORMS = {"batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
# Finite operands give them a finite result, so it need not be read.
_KEEP_FINITE = re.compile(
    r"cat|stack|clone|neg|abs|sin|cos|relu|silu|tanh|sigmoid|softmax|embedding|index_select|"
    r"(slice|select|threshold)_backward|(zeros|ones)(_like)?|max_pool2d_with_indices"
)
_ELEMENTWISE = {"to", "copy", "masked_fill", "where"}
_TWO_FORMULAS = {"prod", "prod.dim_int", "cumprod", "masked_fill.Tensor", "masked_fill_.Tensor"}
_READS_A_NUMBER = {"local_scalar_dense", "item", "is_nonzero", "equal"}
CHOOSES = {"argmax", "argmin", "topk", "max", "multinomial"}
GATHERS_A_BATCH = {"stack", "cat", "index", "index_select", "to", "pin_memory"}


def _plain_name(name: str) -> str:
    name = re.sub(r"^(foreach_|native_)|_forward$|_for_cpu$", "", name.strip("_"))
    return {"to_copy": "to", "safe_softmax": "softmax"}.get(name, name)


def _effect_of(function: Any, name: str) -> Effect:
    if not hasattr(function, "_schema"):
        return Effect.COMPUTES
    if _ALLOCATES.fullmatch(name):
        return Effect.ALLOCATES
    if name in ("lift_fresh", "set"):
        return Effect.ADOPTS
    if _WRITES_NOTHING.fullmatch(name) or function.namespace in ("profiler", "prim"):
        return Effect.NOTHING
    if "c10d" in function.namespace:
        return Effect.COMMUNICATES
    is_view = torch.Tag.inplace_view in function.tags
    if function.is_view and not is_view:
        # In inference mode, operators such as reshape arrive whole, and may copy.
        is_view = not function.has_kernel_for_dispatch_key(_MADE_OF_OTHERS)
    return Effect.NOTHING if is_view else Effect.COMPUTES


def flattened(values: Iterable[Any]) -> list[Any]:
    flat = []
    for value in values:
        if isinstance(value, list | tuple):
            flat += flattened(value)
        else:
            flat.append(value)
    return flat


def _in_lane(values: Iterable[Any], lane: int | None) -> list[Any]:
    if lane is not None:
        values = [v[lane : lane + 1] if isinstance(v, list | tuple) else v for v in values]
    return flattened(values)


class Operator:
    def __init__(self, function: Any) -> None:
        # It must outlive this, since it is looked up by its id.
        self._function = function
        # Calling the function itself adds a Python frame.
        self.run = function._op if type(function) is torch._ops.OpOverload else function
        # A higher-order operator, such as flex_attention, has none.
        self.has_schema = hasattr(function, "_schema")
        parameters = function._schema.arguments if self.has_schema else []
        full_name = function.__name__.partition(".")[0]
        self.name = name = _plain_name(full_name)
        self.effect = _effect_of(function, name)
        self._names = [parameter.name for parameter in parameters]

        self.written = {p.name for p in parameters if p.alias_info and p.alias_info.is_write}
        if name in _BATCH_NORMS:
            self.written |= {"running_mean", "running_var"}
        self._written_places = [at for at, each in enumerate(self._names) if each in self.written]
        self._unread = {p.name for p in parameters if p.name in self.written and p.kwarg_only}
        if _OVERWRITES.fullmatch(full_name.removeprefix("_foreach_")):
            self._unread.add("self")
        self.changes_in_place = bool(self.written - self._unread) and self.effect is Effect.COMPUTES
        # Such as a learning rate. They are not shown as operands.
        self.factors = {"alpha", "scalars", "eps", *(["value"] if name.startswith("addc") else [])}

        self.unscales = full_name.startswith("_amp_foreach_")
        # It takes lists, and works on each parameter apart from the others.
        self._has_lanes = full_name.startswith(("_foreach_", "_fused_", "_amp_foreach_")) and any(
            isinstance(parameter.type, torch.ListType) for parameter in parameters[:1]
        )
        self.is_elementwise = (
            torch.Tag.pointwise in getattr(function, "tags", ())
            or name in _ELEMENTWISE
            or (full_name.startswith("_foreach_") and name not in ("norm", "max"))
        )
        self.has_two_formulas = function.__name__.removesuffix(".default") in _TWO_FORMULAS
        self.reads_a_number = name in _READS_A_NUMBER
        self.keeps_finite = bool(_KEEP_FINITE.fullmatch(name)) and not self.written
        self.takes_an_epsilon = name in ("add", "clamp", "clamp_min", "clamp_max")
        self.keeps_an_epsilon = name in ("sqrt", "rsub", "to")
        returns = [str(each.type) for each in function._schema.returns] if self.has_schema else []
        self.returns_one_tensor = returns == ["Tensor"] and not self.written

    def standing_for(self, name: str) -> "Operator":
        other = copy.copy(self)
        other.name, other.takes_an_epsilon, other.returns_one_tensor = name, False, False
        return other

    def targets(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The arguments that it writes. Each is a tensor, a list of them, or None."""
        targets = [args[at] for at in self._written_places if at < len(args)]
        return targets + [kwargs[name] for name in self.written if name in kwargs]

    def results(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any
    ) -> list[tuple[int | None, list[Any]]]:
        """What it wrote or returned, in each lane."""
        if self.written:
            results = self.targets(args, kwargs) + ([returned] if self.name in _BATCH_NORMS else [])
        elif self.effect is Effect.COMMUNICATES and self._function.namespace == "c10d":
            # Their schemas do not say what they write.
            results = [] if self.name == "send" else [args[0]]
        else:
            results = [returned]
        if not self._has_lanes:
            return [(None, flattened(results))]
        lists = [each for each in results if isinstance(each, list | tuple)]
        return [(lane, _in_lane(lists, lane)) for lane in range(len(args[0]))]

    def arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], lane: int | None
    ) -> Arguments:
        """Those that it reads."""
        given = [*zip(self._names or [""] * len(args), args, strict=False), *kwargs.items()]
        return [
            (name, item)
            for name, value in given
            if name not in self._unread
            for item in _in_lane([value], lane)
        ]


_known: dict[int, Operator] = {}


def operator_of(function: Any) -> Operator:
    return _known.get(id(function)) or _known.setdefault(id(function), Operator(function))
