"""Which tokens of a reply each of its advantages falls on."""

from bisect import bisect_left
from collections.abc import Sequence

from zendo_rl.core.prompts import Prompter
from zendo_rl.core.rows import Row, rows_of
from zendo_rl.core.trajectory import Reply, Tokens
from zendo_rl.rewards.advantages import Advantages


def choice_end(tokens: Tokens, prompter: Prompter) -> int | None:
    """The position after the token that holds the first letter of the choice's word, if it has one."""
    answer, decode = tokens.ids[tokens.answer_start :], prompter.chat.decode
    offset = prompter.choice_offset(decode(answer))
    if offset is None:
        return None
    length = bisect_left(range(len(answer)), True, key=lambda n: len(decode(answer[:n])) > offset)
    return tokens.answer_start + length


def game_rows(replies: Sequence[Reply], advantages: Advantages, prompter: Prompter) -> list[Row]:
    weighted = []
    for reply, (choice, content, whole) in zip(replies, advantages.tolist(), strict=True):
        tokens = reply.tokens
        assert tokens
        end = choice_end(tokens, prompter) if choice or content else None
        # Reasoning leads to both parts, and a reply with no readable choice can't be parted.
        weights = [
            whole + choice + content
            if end is None or position < tokens.answer_start
            else whole + (choice if position < end else content)
            for position in tokens.positions
        ]
        weighted.append((tokens, weights))
    return rows_of(weighted)
