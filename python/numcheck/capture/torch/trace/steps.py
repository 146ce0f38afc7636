"""Counting the steps of training from 0, as the script's own loop probably does."""

from typing import Any


class Steps:
    def __init__(self) -> None:
        self.now = 0
        # A backward pass has run since the last step.
        self.has_gradients = False
        # The last call of a model took gradients.
        self.is_training = True
        # The script has changed a weight itself, so its next forward pass begins a step.
        self.was_updated_by_hand = False
        self._optimizers: list[int] = []
        self._latest = self._closing = 0

    def advance(self) -> None:
        self.now += 1
        self.has_gradients = self.was_updated_by_hand = False

    def in_words(self) -> str:
        if self.is_training:
            return f" in step {self.now}"
        return f" after step {self.now - 1}" if self.now else ""

    def note_scaler(self) -> None:
        """A step that it skipped counts too."""
        if self.has_gradients:
            self.advance()

    def note_optimizer(self, optimizer: Any) -> None:
        """Where several optimizers take turns, the last of them ends the step."""
        key, is_new = id(optimizer), id(optimizer) not in self._optimizers
        joins_first_step = is_new and len(self._optimizers) == self.now == 1
        if is_new:
            self._optimizers.append(key)
        if is_new or key == self._latest:
            self._closing = key
        self._latest = key
        if key == self._closing and not joins_first_step:
            self.advance()
        self.has_gradients = self.was_updated_by_hand = False


steps = Steps()


def count_from(step: int) -> None:
    steps.now = step


def start_anew() -> None:
    vars(steps).update(vars(Steps()))
