"""One cycle's sandbox. `builder.Cells` turns a `plan.Plan` into a `running.Cell`.

    daemon ── usher ── nurse ─── bwrap or podman ── gate, which becomes the command
                       └──────────────── one scope ────────────────────────────────┘

The enclosure makes the namespaces around an almost empty root, and starts the gate: a shell that
waits for a go. The nurse, from outside, then attaches the mounts and binds the ways out. So every
enclosure has the same view, the same doors and the same limits, from the same code.

This module imports nothing, because every nurse carries it.
"""
