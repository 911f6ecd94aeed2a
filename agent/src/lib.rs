//! Muster's node agent and job supervisor.
