"""The guard's judgement of a harvest. docs/holds.md has the rules."""

from ocomb.guard.harvest.case import Context
from ocomb.guard.harvest.inspection import CHECKS, Hold, Inspection, fit_to_show, inspect
from ocomb.guard.harvest.repositories import broken_by

__all__ = ["CHECKS", "Context", "Hold", "Inspection", "broken_by", "fit_to_show", "inspect"]
