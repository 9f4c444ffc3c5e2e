"""Staging, harvests, landing and undo. docs/landing.md has the rules and the formats."""

from ocomb.propolis.honey.harvest import Change, Harvest, View
from ocomb.propolis.honey.honey import Honey
from ocomb.propolis.honey.patches import patch
from ocomb.propolis.honey.stage import Stage
from ocomb.propolis.honey.tree import Entry

__all__ = ["Change", "Entry", "Harvest", "Honey", "Stage", "View", "patch"]
