"""A history cut into the stretches within which calls and results can be matched by where they stand."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from .content import is_blank
from .handles import Call, Result, Step


@dataclass(slots=True)
class Block:
    """Calls with no result between them, and the results that follow, up to the next call."""

    calls: list[Call]
    results: list[Result]
    lead_in: Sequence[Step] = ()  # what was said just before its first call
    asker: Step | None = None  # a turn that wrote its call another way
    closed: bool = False  # that call got its result in its own way
    near: int | None = None  # how many results came before the conversation moved on; None if all did
    touches_next: bool = False  # nothing is said between its results and the next call


def in_blocks(steps: Sequence[Step]) -> list[Block]:
    blocks = [block := Block([], [])]
    spoken: list[Step] = []  # since the last call or result
    for step in steps:
        if step.role == "tool":
            if spoken:
                block = _after_speech(blocks, spoken)
                spoken = []
            block.results.append(cast(Result, step))
        elif step.calls:
            if block.results:
                block.touches_next = not spoken or all(is_blank(each.content) for each in spoken)
                blocks.append(block := Block([], []))
            if spoken:
                block.lead_in, spoken = block.lead_in if block.calls else spoken[-1:], []
            block.calls += step.calls
        else:
            spoken.append(step)
    return blocks


def _after_speech(blocks: list[Block], spoken: list[Step]) -> Block:
    """The block for a result that has other messages before it."""
    block, user_spoke = blocks[-1], False
    for step in spoken:
        if step.calls_otherwise:
            if block.results or user_spoke or block.near is not None:
                blocks.append(block := Block([], []))
            block.asker, user_spoke = step, False
        elif step.role == "user":
            user_spoke = True
        elif step.role == "function" or (user_spoke and step.role == "assistant" and not is_blank(step.content)):
            block.near = len(block.results) if block.near is None else block.near
            block.closed |= step.role == "function"
    return block
