"""The orchestrator. Only the queen sequences a cycle."""
