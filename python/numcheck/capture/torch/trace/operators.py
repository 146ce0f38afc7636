"""What the tracer knows of an operator, from its schema and its name."""

import enum
import re
from collections.abc import Iterator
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


_EFFECTS = {
    **dict.fromkeys(
        (
            "empty",
            "empty_like",
            "empty_strided",
            "empty_permuted",
            "new_empty",
            "new_empty_strided",
        ),
        Effect.ALLOCATES,
    ),
    **dict.fromkeys(("lift_fresh", "set"), Effect.ADOPTS),
    **dict.fromkeys(
        ("unsafe_view", "unsafe_split", "resize", "resize_as", "record_stream", "wait_tensor"),
        Effect.NOTHING,
    ),
}
_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd")
# They take at most the shape of their first argument.
_OVERWRITE = re.compile(
    r"copy|fill|zero|normal|uniform|bernoulli|random|exponential|\w+_like|new_\w+"
)
# Their schemas do not say that they write the running statistics.
_BATCH_NORMS = {"batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
_FACTORS = {"alpha", "scalars"}
_ELEMENTWISE = {"to", "copy", "masked_fill", "where", "dropout"}
TAKES_AN_EPSILON = {"add", "clamp", "clamp_min", "clamp_max"}
KEEPS_AN_EPSILON = {"sqrt", "rsub", "to"}
CHOOSES = {"argmax", "argmin", "topk", "max", "multinomial"}
GATHERS_A_BATCH = {"stack", "cat", "index", "index_select", "to", "pin_memory"}
_READS_A_NUMBER = {"local_scalar_dense", "item", "is_nonzero", "equal"}


def _plain_name(name: str) -> str:
    name = re.sub(r"^(foreach_|native_)|_forward$|_for_cpu$", "", name.strip("_"))
    return {"to_copy": "to", "safe_softmax": "softmax"}.get(name, name)


class Operator:
    def __init__(self, function: Any) -> None:
        # It must outlive this, since it is looked up by its id.
        self.function = function
        schema = getattr(function, "_schema", None)
        self.has_schema = schema is not None
        parameters = schema.arguments if schema else []
        full_name = function.__name__.partition(".")[0]
        self.name = name = _plain_name(full_name)
        self._names = [parameter.name for parameter in parameters]
        self.written = {p.name for p in parameters if p.alias_info and p.alias_info.is_write}
        self.unread = {p.name for p in parameters if p.name in self.written and p.kwarg_only}
        if _OVERWRITE.fullmatch(name):
            self.unread |= (
                {"self"} if self.written or name.endswith("like") or "new_" in name else set()
            )
        if name in _BATCH_NORMS:
            self.written |= {"running_mean", "running_var"}
        self._written_places = [at for at, each in enumerate(self._names) if each in self.written]
        self.has_lanes = full_name.startswith(("_foreach_", "_fused_", "_amp_foreach")) and any(
            isinstance(p.type, torch.ListType) for p in parameters[:1]
        )
        tags = getattr(function, "tags", ())
        self.is_elementwise = (
            torch.Tag.pointwise in tags
            or name in _ELEMENTWISE
            or (full_name.startswith("_foreach_") and name not in ("norm", "max"))
        )
        self.reads_a_number = name in _READS_A_NUMBER
        self.always_matters = name in KEEPS_AN_EPSILON | TAKES_AN_EPSILON
        # In inference mode, operators such as reshape arrive whole, and may copy.
        self.may_be_view = bool(schema and function.is_view)
        self.effect = _EFFECTS.get(name, Effect.COMPUTES)
        if self.effect is not Effect.COMPUTES:
            return
        if function.namespace in _COLLECTIVES:
            self.effect = Effect.COMMUNICATES
        elif function.namespace in ("profiler", "prim") or torch.Tag.inplace_view in tags:
            self.effect = Effect.NOTHING
        elif self.may_be_view and not function.has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CompositeImplicitAutograd
        ):
            self.effect = Effect.NOTHING

    def targets(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The arguments that it writes. Each is a tensor, a list of them, or None."""
        targets = [args[at] for at in self._written_places if at < len(args)]
        return targets + [kwargs[name] for name in self.written if name in kwargs]

    def results(self, args: tuple[Any, ...], kwargs: dict[str, Any], returned: Any) -> list[Any]:
        """What it wrote, and then what else it returned."""
        if self.function.namespace == "c10d":
            # Their schemas do not say what they write.
            return [] if self.name == "send" else list(args[:1])
        if not self.written:
            return [returned]
        return self.targets(args, kwargs) + ([returned] if self.name in _BATCH_NORMS else [])

    def arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], lane: int | None
    ) -> Arguments:
        """Those that it reads. A foreach or fused operator has a lane for each parameter."""
        names = self._names or [""] * len(args)
        given = [*zip(names, args, strict=False), *kwargs.items()]
        skipped = self.unread | _FACTORS | ({"value"} if self.name.startswith("addc") else set())
        return [
            (name, item)
            for name, value in given
            if name not in skipped
            for item in _in_lane(value, lane)
        ]


def _in_lane(value: Any, lane: int | None) -> Iterator[Any]:
    if not isinstance(value, list | tuple):
        yield value
    elif lane is not None:
        yield from value[lane : lane + 1]
    else:
        for item in value:
            yield from _in_lane(item, None)


def flattened(values: Any) -> Iterator[Any]:
    return _in_lane(values, None)


def lanes_of(results: list[Any]) -> Iterator[tuple[int, list[Any]]]:
    lists = [each for each in results if isinstance(each, list | tuple)]
    for lane in range(len(lists[0]) if lists else 0):
        yield lane, [each[lane] for each in lists if lane < len(each)]


_known: dict[int, Operator] = {}


def operator_of(function: Any) -> Operator:
    return _known.get(id(function)) or _known.setdefault(id(function), Operator(function))
