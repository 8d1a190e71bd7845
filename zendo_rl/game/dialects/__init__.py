"""Dialects turn observations into messages, and replies into actions."""

from zendo_rl.game.dialects.base import Dialect
from zendo_rl.game.dialects.compact import CompactDialect
from zendo_rl.game.dialects.json_dialect import JsonDialect
from zendo_rl.game.dialects.terse import TerseDialect

DIALECTS: dict[str, Dialect] = {"compact": CompactDialect(), "json": JsonDialect(), "terse": TerseDialect()}
