//! Muster's replicated state and planner.
