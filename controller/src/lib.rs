//! Muster's controller replica.
