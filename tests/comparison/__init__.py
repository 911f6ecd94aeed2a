"""Compares Muster with Slurm: with its transcripts, or with a running one. See docs/slurm-comparison.md."""
