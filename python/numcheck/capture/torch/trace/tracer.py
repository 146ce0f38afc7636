"""The dispatch mode that sees each operator, below autograd and autocast."""

import functools
import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .causes import Causes
from .figures import Range, extremes, is_surely_clean
from .harms import Harms
from .layers import Layers
from .operators import TAKES_AN_EPSILON, Effect, Operator, flattened, lanes_of, operator_of
from .places import Places, current_site
from .records import Queue, Record, is_asynchronous
from .steps import steps
from .storages import Held, is_plain_type, known_tag, plain, tag_of

_without_modes: Any = torch._C._DisableTorchDispatch
_without_functions: Any = torch._C.DisableTorchFunction
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_READ = torch.ops.aten._local_scalar_dense.default


def _is_capturing_graph() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class Tracer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self, causes: Causes, harms: Harms, layers: Layers, stop: Callable[[], None]
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._causes, self._harms, self._layers, self._stop = causes, harms, layers, stop
        self.places, self.queue = Places(), Queue()
        self.is_on = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled meanwhile, and the wrapper that would say so is slow."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        op = operator_of(func)
        if types and op.has_schema and torch._C._get_dispatch_mode(_FAKE) is None:
            if not all(is_plain_type(kind) or kind.__name__ == "FakeTensor" for kind in types):
                # The subclass goes first, and the tracer then sees its operators on plain tensors.
                return NotImplemented
        if op.effect is Effect.NOTHING or not self.is_on:
            return func(*args, **kwargs)
        # On an accelerator, autograd's threads have no Python frame.
        caller = sys._getframe().f_back
        if op.written or op.name == "multinomial":
            self._guarded(self._before, op, args, kwargs, caller)
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            self._guarded(self._after_failure, op, args, kwargs, caller, error)
            raise
        self._guarded(self._after, op, args, kwargs, caller, result)
        return result

    def _guarded(self, action: Callable[..., None], op: Operator, *args: Any) -> None:
        """The script must not fail because the tracer does."""
        try:
            with _without_modes(), _without_functions():
                action(op, *args)
        except Exception as failure:
            warnings.warn(f"numcheck: it could not check {op.name}: {failure!r}", stacklevel=1)
        if self._harms.found:
            self._stop()

    def record(
        self, op: Operator, arguments: list[tuple[str, Any]], caller: FrameType | None
    ) -> Record:
        """Without results."""
        arguments = [
            (name, value if (tensor := plain(value)) is None else Held(tensor))
            for name, value in arguments
        ]
        inputs = [value for _, value in arguments if isinstance(value, Held)]
        place = self.places.place_of(op.name, self._layers.running.layer, caller)
        return Record(op, place, steps.now, self._layers.history, inputs, arguments, [])

    def record_of_reading(self, tensors: list[Any]) -> Record:
        return self.record(operator_of(_READ), [("self", t) for t in tensors], sys._getframe())

    def _before(self, op: Operator, args: Any, kwargs: Any, caller: FrameType | None) -> None:
        if op.name == "multinomial":
            # On a GPU its failure would take the device with it.
            self.queue.settle()
            return self._harms.after_operator(
                self.record(op, op.arguments(args, kwargs, None), caller), []
            )
        if op.unread or op.effect is not Effect.COMPUTES:
            return
        for target in flattened(op.targets(args, kwargs)):
            tensor = plain(target)
            # Afterwards nobody could tell whether it was bad already.
            if tensor is not None and tag_of(tensor).is_foreign and not _is_capturing_graph():
                record = self.record(op, [("self", tensor)], caller)
                self.queue.add(
                    functools.partial(self._check_arrival, record), [extremes(tensor)], []
                )

    def _check_arrival(self, record: Record, ranges: list[Range]) -> None:
        self._causes.source(record, record.inputs[0], ranges[0])

    def _after_failure(
        self, op: Operator, args: Any, kwargs: Any, caller: FrameType | None, error: Exception
    ) -> None:
        self.queue.settle()
        self._harms.after_failure(self.record(op, op.arguments(args, kwargs, None), caller), error)

    def _after(
        self, op: Operator, args: Any, kwargs: Any, caller: FrameType | None, result: Any
    ) -> None:
        self._harms.operators += 1
        if self.places.makes_node():
            if steps.was_updated_by_hand:
                self.queue.settle()
                steps.advance()
            self.places.note_node(self.places.place_of(op.name, self._layers.running.layer, caller))
        if op.effect is Effect.ADOPTS:
            if (tensor := plain(result)) is not None:
                tag_of(tensor).arrival = current_site(), steps.now
            return
        results = op.results(args, kwargs, result)
        if op.has_lanes:
            for lane, each in lanes_of(results):
                self._check(op, args, kwargs, caller, each, lane)
        else:
            self._check(op, args, kwargs, caller, results, None)
        if op.name == "amp_update_scale":
            self.queue.settle()
            self._harms.after_scaler(args[0].item())
            if steps.has_gradients:
                steps.advance()

    def _check(
        self,
        op: Operator,
        args: Any,
        kwargs: Any,
        caller: FrameType | None,
        results: list[Any],
        lane: int | None,
    ) -> None:
        tensors = [tensor for each in flattened(results) if (tensor := plain(each)) is not None]
        if op.written:
            if steps.has_gradients and not self._harms.in_optimizer:
                steps.was_updated_by_hand |= any(t.requires_grad and t.is_leaf for t in tensors)
        elif op.effect is Effect.COMPUTES and tensors and (known := known_tag(tensors[0])):
            # It gave back its operand, or a view of it.
            if (
                len(tensors) == 1
                and (first := plain(args[0])) is not None
                and tag_of(first) is known
            ):
                return
        if self._is_dull(op, args, tensors):
            for tensor in tensors:
                tag_of(tensor, is_foreign=False).writes += 1
            return
        if _is_capturing_graph():
            return
        record = self.record(op, op.arguments(args, kwargs, lane), caller)
        for tensor in tensors:
            tag_of(tensor, is_foreign=False).writes += 1
        record.results = [Held(tensor) for tensor in tensors]
        pairs = [extremes(tensor) for tensor in tensors] if op.effect is Effect.COMPUTES else []
        self.queue.add(functools.partial(self._examine, record), pairs, record.results)
        if op.reads_a_number and self.queue.waiting and record.inputs:
            # The script has just waited for the device itself.
            if is_asynchronous(record.inputs[0].tensor):
                self.queue.settle()

    def _is_dull(self, op: Operator, args: Any, tensors: list[torch.Tensor]) -> bool:
        """Whether it is already known that the operator changes nothing that the tracer notes."""
        if op.effect is not Effect.COMPUTES or self.queue.waiting or self._harms.output:
            return False
        if not tensors or op.name in ("max", "topk") or op.always_matters:
            if op.name in TAKES_AN_EPSILON and any(type(a) is float for a in args):
                return False
            for argument in args:
                tag = None if (tensor := plain(argument)) is None else known_tag(tensor)
                if tag is not None and (tag.marks or tag.lost_epsilon):
                    return False
        for tensor in tensors:
            if is_asynchronous(tensor) or not is_surely_clean(tensor):
                return False
            tag = known_tag(tensor) if op.written else None
            if tag is not None and (tag.marks or tag.is_foreign or tag.lost_epsilon):
                return False
        return True

    def _examine(self, record: Record, ranges: list[Range]) -> None:
        record.ranges = ranges
        before = [held.links() for held in record.results]
        self._causes.explain(record)
        if record.operator.effect is Effect.COMPUTES:
            self._harms.after_operator(record, before)
