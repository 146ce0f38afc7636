"""The dispatch mode that sees each operator, below autograd and autocast."""

import contextlib
import functools
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..unseen import unseen
from ..values import is_capturing_graph
from .figures import Range, extremes
from .harms.judge import Judge
from .layers import Layers
from .operators import Arguments, Effect, Operator, flattened, operator_of
from .places import Places, current_site
from .records import Queue, Record, is_asynchronous
from .screen import is_dull
from .steps import steps
from .storages import Held, is_plain_type, known_tag, note_write, plain, tag_of

_without_modes: Any = torch._C._DisableTorchDispatch
_without_functions: Any = torch._C.DisableTorchFunction
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_READ = operator_of(torch.ops.aten._local_scalar_dense.default)


class Call(NamedTuple):
    op: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # On an accelerator, autograd's threads have no Python frame.
    caller: FrameType | None

    def arguments(self, lane: int | None = None) -> Arguments:
        return self.op.arguments(self.args, self.kwargs, lane)


@contextlib.contextmanager
def own_work() -> Iterator[None]:
    """For the tracer's own work between the script's operators."""
    with unseen(), _without_functions(), torch.set_grad_enabled(False):
        yield


def _has_own_operators(types: tuple[type, ...]) -> bool:
    if torch._C._get_dispatch_mode(_FAKE) is not None:
        return False
    return not all(is_plain_type(kind) or kind.__name__ == "FakeTensor" for kind in types)


class Tracer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, judge: Judge, layers: Layers, stop: Callable[[], None]) -> None:
        super().__init__()
        self._judge, self._layers, self._stop = judge, layers, stop
        self.places, self.queue = Places(), Queue()
        self.is_on = True
        self.has_seen_two_formulas = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled meanwhile, and the wrapper that would say so is slow."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, op = kwargs or {}, operator_of(func)
        if types and op.has_schema and _has_own_operators(types):
            # The subclass goes first, and the tracer then sees its operators on plain tensors.
            return NotImplemented
        if op.effect is Effect.NOTHING or not self.is_on:
            return op.run(*args, **kwargs)
        call = Call(op, args, kwargs, sys._getframe().f_back)
        if op.changes_in_place or op.name == "multinomial":
            self._guarded(self._before, call, None)
        try:
            result = op.run(*args, **kwargs)
        except Exception as error:
            self._guarded(self._after_failure, call, error)
            raise
        self._guarded(self._after, call, result)
        return result

    def reading(self, tensors: list[Any]) -> Record:
        """The record of code that is no operator, and looks at these tensors."""
        return self._record(Call(_READ, (), {}, sys._getframe()), [("self", t) for t in tensors])

    def check(self, call: Call, result: Any) -> None:
        """Of work that ran unseen."""
        with torch.set_grad_enabled(False):
            self._guarded(self._after, call, result)

    def settle(self) -> None:
        with own_work():
            self.queue.settle()

    def _guarded(self, action: Callable[[Call, Any], None], call: Call, outcome: Any) -> None:
        """The script must not fail because the tracer does."""
        try:
            with _without_modes(), _without_functions():
                action(call, outcome)
        except Exception as failure:
            warnings.warn(f"numcheck: it could not check {call.op.name}: {failure!r}", stacklevel=1)
        if self._judge.verdict.found:
            self._stop()

    def _record(self, call: Call, arguments: Arguments) -> Record:
        arguments = [
            (name, value if (tensor := plain(value)) is None else Held(tensor))
            for name, value in arguments
        ]
        inputs = [value for _, value in arguments if isinstance(value, Held)]
        place = self.places.place_of(call.op.name, self._layers.running.layer, call.caller)
        return Record(call.op, place, steps.now, self._layers.history, inputs, arguments, [])

    def _before(self, call: Call, _: None) -> None:
        if call.op.name == "multinomial":
            # On a GPU its failure would take the device with it.
            self.queue.settle()
            self._judge.after_operator(self._record(call, call.arguments()), [])
        for target in flattened(call.op.targets(call.args, call.kwargs)):
            tensor = plain(target)
            # Afterwards nobody could tell whether it was bad already.
            if tensor is not None and tag_of(tensor).is_foreign and not is_capturing_graph():
                check = functools.partial(self._check_arrival, self._record(call, [("", tensor)]))
                self.queue.add(check, [extremes(tensor)], [])

    def _check_arrival(self, record: Record, ranges: list[Range]) -> None:
        self._judge.sources.examine(record, record.inputs[0], ranges[0])

    def _after_failure(self, call: Call, error: Exception) -> None:
        self.queue.settle()
        operands = self._judge.sources.of(self._record(call, call.arguments()))
        self._judge.errors.after_failure(operands, error)

    def _after(self, call: Call, result: Any) -> None:
        op = call.op
        self._judge.errors.operators += 1
        if self.places.makes_node():
            self.end_step_by_hand()
            self.has_seen_two_formulas |= op.has_two_formulas
            layer = self._layers.running.layer
            self.places.note_node(self.places.place_of(op.name, layer, call.caller))
        if op.effect is Effect.ADOPTS:
            if (tensor := plain(result)) is not None:
                tag_of(tensor).arrival = current_site(), steps.now
            return
        if op.returns_one_tensor:
            self._check(call, [] if (tensor := plain(result)) is None else [tensor], None)
            return
        for lane, results in op.results(call.args, call.kwargs, result):
            self._check(call, [t for each in results if (t := plain(each)) is not None], lane)
        if op.name == "amp_update_scale":
            self.queue.settle()
            self._judge.updates.after_scaler(call.args[0].item())
            steps.note_scaler()

    def end_step_by_hand(self) -> None:
        """A forward pass is about to begin."""
        if steps.was_updated_by_hand:
            self.queue.settle()
            steps.advance()

    def _check(self, call: Call, results: list[torch.Tensor], lane: int | None) -> None:
        op = call.op
        if op.written:
            if steps.has_gradients and not self._judge.updates.optimizers:
                steps.was_updated_by_hand |= any(t.requires_grad and t.is_leaf for t in results)
        elif op.effect is Effect.COMPUTES and results and all(map(known_tag, results)):
            # It gave back its operands, or views of them.
            return
        needs_record = (
            op.effect is not Effect.COMPUTES
            or self.queue.waiting
            or self._judge.results.output
            or (op.keeps_an_epsilon and self._judge.causes.has_lost_epsilon)
        )
        if not needs_record and is_dull(op, call.args, results):
            for tensor in results:
                note_write(tensor)
        elif not is_capturing_graph():
            self._add(self._record(call, call.arguments(lane)), results)

    def _add(self, record: Record, results: list[torch.Tensor]) -> None:
        op = record.operator
        for tensor in results:
            note_write(tensor)
        record.results = [Held(tensor) for tensor in results]
        pairs = [extremes(tensor) for tensor in results] if op.effect is Effect.COMPUTES else []
        self.queue.add(functools.partial(self._judge.after_operator, record), pairs, record.results)
        # The script has just waited for the device itself.
        if op.reads_a_number and any(is_asynchronous(held.tensor) for held in record.inputs):
            self.queue.settle()


def show_as_the_callers(original: Any, message: Any) -> Any:
    """PyTorch gives an operator's warning the innermost Python line, which is now the tracer's."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = next((f for f in frames if f.f_code is Tracer.__torch_dispatch__.__code__), None)
    if (
        own is None
        or own.f_back is None
        or (message.filename, message.lineno) != (__file__, own.f_lineno)
    ):
        return original(message)
    caller, names = own.f_back, own.f_back.f_globals
    place = caller.f_code.co_filename, caller.f_lineno, names.get("__name__")
    registry = names.setdefault("__warningregistry__", {})
    return warnings.warn_explicit(message.message, message.category, *place, registry)
