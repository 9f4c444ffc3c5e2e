"""What makes badges physical: cell, seal, vault, audit log and landing. It never judges."""
