"""The process behind `ocomb@NAME.service`: wiring, and nothing else."""
