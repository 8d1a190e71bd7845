"""What every game's line in a run file has in common."""

import re
from typing import Any

from zendo_rl.core.trajectory import OUT_OF_CONTEXT, Reply

Record = dict[str, Any]

_REPLY_FIELDS = ("reasoning", "cut", "usage", "forced", "notice", "note")  # written only where set
# Endpoints share no error code for it, so it is known by its wording.
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|maximum (model|prompt|sequence) length|max_model_len"
    r"|(prompt|input) (is )?too long|input token count.*exceeds|`inputs` tokens \+ `max_new_tokens`",
    re.IGNORECASE,
)


def is_out_of_context(error: str) -> bool:
    return error == OUT_OF_CONTEXT or bool(_TOO_LONG.search(error))


def lost_if_out_of_context(record: Record) -> Record:
    """For an unfinished game, which is what earlier versions called one that ran out of context."""
    # A game with `calls` was judged with the error's status too, so its wording alone means nothing.
    lost = "calls" not in record and is_out_of_context(str(record.get("error", "")))
    return record | {"outcome": "loss", "error": OUT_OF_CONTEXT} if lost else record


def reply_fields(reply: Reply) -> Record:
    return {name: value for name in _REPLY_FIELDS if (value := getattr(reply, name))}


def reply_from_json(turn: Record, action: Any) -> Reply:
    fields = {name: turn[name] for name in turn.keys() & _REPLY_FIELDS}
    return Reply(action, str(turn.get("reply", "")), **fields)
