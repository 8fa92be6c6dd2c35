"""What NVML says of the GPUs. None of this makes a CUDA context, so it takes no GPU memory."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pynvml

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.units import listing

# By generation, in one direction, after line encoding and before packet headers.
_LANE_BYTES_PER_SECOND = {1: 0.25e9, 2: 0.5e9, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 7.563e9}
_WITHOUT_GPU = "`--device cpu` runs the same code without one"


@dataclass(frozen=True)
class Link:
    generation: int
    """The best that the card and the slot share. The current one falls whenever the card idles."""
    lanes: int
    lanes_in_use: int

    @property
    def bytes_per_second(self) -> float | None:
        lane = _LANE_BYTES_PER_SECOND.get(self.generation)
        return lane * self.lanes if lane else None


@dataclass(frozen=True)
class Card:
    """A GPU, or one MIG device of it."""

    index: int
    label: str
    name: str
    uuid: str
    handle: Any
    board: Any
    """The handle of the physical GPU."""

    def free_memory(self) -> int | None:
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self.handle)
        return memory.free if memory else None

    def room_for_processes(self) -> int | None:
        """How many more processes its compute mode admits. None when there is no limit."""
        mode = _ask(pynvml.nvmlDeviceGetComputeMode, self.board)
        if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
            return 0
        if mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS:
            return 0 if _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle) else 1
        return None

    def link(self) -> Link | None:
        generation = _ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, self.board)
        lanes = _ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth, self.board)
        in_use = _ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth, self.board)
        return Link(generation, lanes, in_use or lanes) if generation and lanes else None


@contextmanager
def chosen_cards(choice: str) -> Iterator[list[Card]]:
    """`choice` is `all`, or indexes and UUIDs with commas between them. Raises KvdoctorError."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise KvdoctorError(f"no GPU: the NVIDIA driver is missing or down ({error}). {_WITHOUT_GPU}") from None
    try:
        cards = [card for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0) for card in _cards_at(index)]
        if not cards:
            raise KvdoctorError(f"no GPU: the NVIDIA driver shows none. {_WITHOUT_GPU}")
        yield _visible(cards) if choice in ("all", "cuda") else _named(cards, choice)
    finally:
        _ask(pynvml.nvmlShutdown)


def _cards_at(index: int) -> Iterator[Card]:
    """A GPU that NVML cannot open is given without a UUID, so that it is reported and not passed over."""
    board = _ask(pynvml.nvmlDeviceGetHandleByIndex, index)
    handles = {f"GPU {index}": board}
    if board is not None and (_ask(pynvml.nvmlDeviceGetMigMode, board) or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        slots = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, board) or 0)
        found = {slot: _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, board, slot) for slot in slots}
        handles = {f"GPU {index} MIG {slot}": handle for slot, handle in found.items() if handle is not None} or handles
    for label, handle in handles.items():
        if handle is None:
            yield Card(index, label, "", "", None, None)
        else:
            name, uuid = _ask(pynvml.nvmlDeviceGetName, handle), _ask(pynvml.nvmlDeviceGetUUID, handle)
            yield Card(index, label, name or "", uuid or "", handle, board)


def _visible(cards: list[Card]) -> list[Card]:
    """NVML ignores CUDA_VISIBLE_DEVICES, and the probe must keep to the GPUs that it was given."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return cards
    chosen: list[Card] = []
    for word in visible.split(","):
        if not (matching := _matching(cards, word.strip())):
            break  # As CUDA does.
        chosen += [card for card in matching if card not in chosen]
    if not chosen:
        raise KvdoctorError(f"no GPU: CUDA_VISIBLE_DEVICES={visible!r} hides them all. Name one with --device")
    return chosen


def _named(cards: list[Card], choice: str) -> list[Card]:
    chosen: list[Card] = []
    for word in choice.split(","):
        if not (matching := _matching(cards, word.strip().removeprefix("cuda:"))):
            raise KvdoctorError(f"--device {word}: no such GPU. There is {listing([c.label for c in cards], 8)}")
        chosen += [card for card in matching if card not in chosen]
    return chosen


def _matching(cards: list[Card], word: str) -> list[Card]:
    is_uuid = word.startswith(("GPU-", "MIG-"))
    return [card for card in cards if (card.uuid.startswith(word) if is_uuid else word == str(card.index))]


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    """None for what this card or driver does not tell."""
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None
