//! Muster's commands, and Slurm's under their own names.
