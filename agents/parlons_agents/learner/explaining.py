"""A policy in words, and how sure the learner is of it."""

import math
from typing import Any

from .acts import Act, in_words
from .methods.policy import Policy, Rule

LEAST_SURE = 5
"""How many of the doubtful rules are named."""


def explain(policy: Policy, acts: dict[str, Act], result: dict[str, Any] | None) -> list[str]:
    lines = [in_words(rule, acts) for rule in policy.rules]
    if result is None or "interval" not in result:
        return [*lines, "how sure: this policy has not been measured. Train again to have it measured"]
    low, high = result["interval"]
    training = "could not gain much" if result["converged"] else "could still matter"
    lines.append(
        f"how sure: it is worth {result['expected_return']:.4g}, and between {low:.4g} and {high:.4g} with 95% "
        f"confidence. An outcome rarer than 1 in {1 / result['may_miss_rarer_than']:,.0f} may have been missed. "
        f"More training {training}"
    )
    doubtful = sorted((rule for rule in policy.rules if rule.tries and _doubt(rule)), key=_doubt, reverse=True)
    for rule in doubtful[:LEAST_SURE]:
        why = "another act is untried" if rule.doubt is None else f"up to {rule.doubt:.3g} more may be possible there"
        lines.append(f"least sure: [{in_words(rule, acts)}] was tried {rule.tries:,} times, and {why}")
    return lines


def _doubt(rule: Rule) -> float:
    return math.inf if rule.doubt is None else rule.doubt
