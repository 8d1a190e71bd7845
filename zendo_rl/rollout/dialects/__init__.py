"""Dialects turn observations into messages, and replies into actions."""

from zendo_rl.rollout.dialects.base import Dialect
from zendo_rl.rollout.dialects.compact import CompactDialect
from zendo_rl.rollout.dialects.json_dialect import JsonDialect
from zendo_rl.rollout.dialects.terse import TerseDialect

DIALECTS: dict[str, Dialect] = {"compact": CompactDialect(), "json": JsonDialect(), "terse": TerseDialect()}
