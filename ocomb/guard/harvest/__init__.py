"""The guard's judgement of a harvest. docs/holds.md has the rules."""

from ocomb.guard.harvest.case import Context
from ocomb.guard.harvest.inspection import CHECKS, Hold, Inspection, fit_to_show, inspect

__all__ = ["CHECKS", "Context", "Hold", "Inspection", "fit_to_show", "inspect"]
