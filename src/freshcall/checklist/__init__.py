"""The launch checklist. `survey` gathers the facts, and each rule is a plain function of them."""

from freshcall.checklist import data_rules, store_rules, tag_rules, tool_rules
from freshcall.checklist.findings import RULES, Finding
from freshcall.checklist.survey import Survey, survey

__all__ = ["RULES", "Finding", "Survey", "findings_in", "survey"]


def findings_in(facts: Survey) -> list[Finding]:
    """Errors first."""
    modules = (tool_rules, data_rules, tag_rules, store_rules)
    found = [finding for module in modules for finding in module.findings(facts)]
    return sorted(found, key=lambda each: (each.level != "error", list(RULES).index(each.rule), each.subject))
