"""Which tokens of a reply each of its advantages falls on."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from zendo_rl.core.chat import ChatFormat
from zendo_rl.core.rows import Row
from zendo_rl.core.trajectory import Reply, Tokens
from zendo_rl.game.dialects.base import Dialect
from zendo_rl.rewards.advantages import Advantages


def choice_end(tokens: Tokens, chat: ChatFormat, dialect: Dialect) -> int:
    """The position after the token that holds the first letter of the choice's word."""
    answer = tokens.ids[tokens.answer_start :]
    offset = dialect.choice_offset(chat.decode(answer))
    if offset is None:
        return len(tokens.ids)
    length = bisect_left(range(len(answer)), True, key=lambda n: len(chat.decode(answer[:n])) > offset)
    return tokens.answer_start + length


def game_rows(
    replies: Sequence[Reply], advantages: Advantages, find_choice_end: Callable[[Tokens], int]
) -> list[Row]:
    """One row for each run of replies that continue each other."""
    rows: list[Row] = []
    for reply, (choice, content, whole) in zip(replies, advantages.tolist(), strict=True):
        tokens = reply.tokens
        assert tokens
        if not rows or tokens.ids[: len(rows[-1].ids)] != rows[-1].ids:
            rows.append(Row([]))
        row = rows[-1]
        end = find_choice_end(tokens) if choice or content else 0
        row.ids = tokens.ids
        row.positions += tokens.positions
        row.logprobs += tokens.logprobs
        row.supports |= tokens.supports
        row.advantages += [
            whole + choice * (position < end) + content * (position >= end or position < tokens.answer_start)
            for position in tokens.positions
        ]
    return rows
