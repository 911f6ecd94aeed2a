//! Slurm's dialect to and from Muster's messages.
