"""Telling by names which output is the loss, where no gradient shows it."""

import re

import numpy as np

from ....chain.names import assigns_loss
from .calls import Call
from .flaws import is_float
from .places import frames_of
from .roles import Roles

_LOSS = re.compile(r"loss|nll|entropy|elbo|objective", re.IGNORECASE)
# A metric that only describes a loss, such as the loss of one class, may well be 0 / 0.
_WHOLE_LOSS = re.compile(r"\.((train|eval|val|valid|test|total|mean)[_/]?)?loss$")


def named_losses(call: Call, roles: Roles) -> set[int]:
    """A scalar that is called the loss, or else the first, if its maker or its variable is."""
    scalars = [at for at, each in enumerate(call.outputs) if is_float(each) and np.size(each) == 1]
    if named := {at for at in scalars if _WHOLE_LOSS.search(call.output_names[at])}:
        return named
    for at in scalars[:1]:
        makers = [frame.function_name for frame in frames_of(roles.flows[at].path)][:8]
        names = [call.name, *makers]
        is_unnamed = "." not in call.output_names[at]
        says_loss = any(map(_LOSS.search, names)) or assigns_loss(call.site.user)
        if is_unnamed and not roles.flows[at].after_gradient and says_loss:
            return {at}
    return set()
