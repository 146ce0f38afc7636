"""Running a model with the errors of a coarser precision, but in its own."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..._rules import HIGHEST_MASK
from .isolation import cast


class Precision(NamedTuple):
    dtype: torch.dtype
    # The largest relative error of one operator. f32 and f64 also sum in themselves, over
    # thousands of terms, so theirs is some roundings wide. Narrower types sum in f32.
    roundoff: float
    # The same for the operands of a matrix product, where they are cut shorter still.
    operand_roundoff: float = 0


# From the finest to the coarsest.
PRECISIONS = {
    "f64": Precision(torch.float64, 2**-46),
    "f32": Precision(torch.float32, 2**-20),
    "tf32": Precision(torch.float32, 2**-20, 2**-11),
    "f16": Precision(torch.float16, 2**-11),
    "bf16": Precision(torch.bfloat16, 2**-8),
}
# These only move or pick values. Views are known by their schemas.
EXACT = frozenset(
    """
    _to_copy _unsafe_view abs amax amin cat clamp clamp_max clamp_min clone constant_pad_nd copy
    embedding empty_like fill flip full_like gather hardtanh index index_copy index_put index_select
    masked_fill masked_scatter max max_pool2d_with_indices maximum min minimum neg new_empty
    new_full relu repeat roll scatter select_scatter slice_scatter sort stack topk tril triu where
    """.split()  # noqa: SIM905
)
PRODUCTS = frozenset(("addbmm", "addmm", "baddbmm", "bmm", "convolution", "mm"))


def _holds_reals(value: Any) -> bool:
    plain = torch.is_tensor(value) and value.layout == torch.strided and not value.is_nested
    return plain and value.is_floating_point() and value.element_size() > 1


class Rounding(TorchDispatchMode):
    """Multiplies each operator's result by 1 + roundoff * uniform(-1, 1)."""

    def __init__(self, precision: Precision, seed: int) -> None:
        super().__init__()
        self._precision, self._seed = precision, seed
        self._generators: dict[torch.device, torch.Generator] = {}

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Fused attention is taken apart, since another kernel may round its scores."""
        was_fused = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with sdpa_kernel(SDPBackend.MATH), self:
                yield
        finally:
            torch.backends.mha.set_fastpath_enabled(was_fused)

    def weight(self, tensor: torch.Tensor) -> torch.Tensor:
        """As the coarser run holds it."""
        target = self._precision.dtype
        if not _holds_reals(tensor) or tensor.dtype == target:
            return tensor
        rounded = tensor.to(target).to(tensor.dtype)
        has_mask = tensor.numel() > 0 and tensor.min() <= HIGHEST_MASK
        return torch.where(tensor > HIGHEST_MASK, rounded, tensor) if has_mask else rounded

    def input(self, tensor: torch.Tensor) -> torch.Tensor:
        """In f32 and f64 its error stands for that of long sums, whose terms may cancel."""
        if self._precision.dtype.itemsize < 4:
            return self.weight(tensor)
        return self._perturbed(tensor, self._precision.roundoff)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        is_view = func.is_view or torch.Tag.inplace_view in func.tags
        if is_view or name in EXACT or not any(map(_holds_reals, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        if name in PRODUCTS and (cut := self._precision.operand_roundoff):
            first = int(func._schema.is_mutable)
            rest = tree_map_only(torch.Tensor, lambda x: self._perturbed(x, cut), args[first:])
            args = (*args[:first], *rest)
        # An operator that updates a part of a tensor does not round the rest.
        before = args[0].clone() if func._schema.is_mutable and _holds_reals(args[0]) else None
        result = func(*args, **kwargs)
        for tensor in filter(_holds_reals, tree_leaves(result)):
            noisy = self._perturbed(tensor, self._precision.roundoff)
            if before is not None and tensor is args[0]:
                noisy = torch.where(tensor == before, tensor, noisy)
            tensor.copy_(noisy)
        return result

    def _perturbed(self, tensor: torch.Tensor, roundoff: float) -> torch.Tensor:
        # Positions and counts are exact in any precision that is fit to hold them.
        if not _holds_reals(tensor) or torch.equal(tensor, tensor.round()):
            return tensor
        if tensor.device not in self._generators:
            self._generators[tensor.device] = torch.Generator(tensor.device).manual_seed(self._seed)
        wide = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
        # Less than a whole step would mostly be rounded away again.
        size = max(roundoff, torch.finfo(tensor.dtype).eps)
        draws = torch.empty_like(wide).uniform_(
            -size, size, generator=self._generators[tensor.device]
        )
        noisy = torch.addcmul(wide, wide, draws)
        # Rounding never takes a probability or a cosine past 1.
        noisy = torch.where(wide.abs() < 1, noisy.clamp(-1, 1), noisy)
        if self._precision.dtype == torch.float16:
            subnormal = wide.abs() < torch.finfo(torch.float16).tiny
            noisy = torch.where(subnormal, wide.half().to(wide.dtype), noisy)
        exact = (wide.abs() == 1) | (wide <= HIGHEST_MASK) | wide.isinf()
        return torch.where(exact, tensor, cast(noisy, tensor.dtype))
