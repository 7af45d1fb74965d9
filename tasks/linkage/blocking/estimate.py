"""The pairs that rules give in large tables, estimated from a sample of their rows."""

from collections.abc import Sequence
from typing import Any

from shoal.tasks.linkage.blocking.groups import find_blocks
from shoal.tasks.linkage.blocking.pairs import index_rule, plan_pairs, worst_keys
from shoal.tasks.linkage.blocking.rules import Block, Nearest, Rule, by_kind
from shoal.tasks.linkage.encoding.tables import Tables


def estimate_pairs(rules: Sequence[Rule], sample: Tables) -> dict[str, Any]:
    """Return the facts `pairs` and `worst_keys`. They are exact if the sample has every row."""
    if sample.size == sample.whole:
        facts = plan_pairs(rules, sample, None).facts
        return {name: facts[name] for name in ("pairs", "worst_keys")}
    # A sample cannot tell which blocks a cap leaves out.
    open_ended = [Block(*x.keys) for x in by_kind(rules)[0] if not getattr(x, "max_size", None)]
    indexed = [index_rule(x, find_blocks(x.keys, sample), sample.single) for x in open_ended]
    pairs = sum(_pairs_of(rule, sample) for rule in rules)
    return {
        "pairs": int(float(f"{pairs:.2g}")),
        "worst_keys": worst_keys(open_ended, indexed, sample),
    }


def _pairs_of(rule: Rule, sample: Tables) -> float:
    records = sample.whole.records
    if isinstance(rule, Nearest):
        return rule.k * records
    equal = float(find_blocks(rule.keys, sample).pairs.sum()) * sample.scale
    if isinstance(rule, Block):
        return min(equal, records * ((rule.max_size or records) - 1) / 2)
    return equal * rule.window + records * (rule.window // 2)
