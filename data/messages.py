"""Zendo's traces as chat messages, for any other trainer."""

from collections.abc import Iterable
from typing import Any

from zendo_rl.errors import UserError
from zendo_rl.game.dialects.base import Dialect, answer_text, conversation
from zendo_rl.game.env import ZendoTrajectory


def message_dataset(traces: Iterable[ZendoTrajectory], dialect: Dialect) -> Any:
    """TRL's prompt-completion form, one row a decision, so that masked turns stay out of the loss."""
    from datasets import Dataset

    rows = []
    for trajectory in traces:
        for seen, target in zip(trajectory.observations(), trajectory.targets):
            if target:
                reasoning = (
                    f"<think>\n{target.reply.reasoning}\n</think>\n\n" if target.reply.reasoning else ""
                )
                reply = {"role": "assistant", "content": reasoning + answer_text(dialect, target, seen.world)}
                about = {"game": trajectory.game.id, "tier": trajectory.game.hidden.tier}
                rows.append({"prompt": conversation(dialect, seen), "completion": [reply], **about})
    if not rows:
        raise UserError("the filters leave nothing")
    return Dataset.from_list(rows)
