//! Slurm syntax.
