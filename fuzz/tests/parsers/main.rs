//! Properties of the parsers: what is written comes back, a simple model agrees, and spelling makes no difference.
//! `.cargo/config.toml` seeds them. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` widen the search.

mod accounts;
mod conf;
mod costs;
mod directives;
mod formats;
mod getopt;
mod hostlist;
mod launching;
mod requests;
mod reservations;
mod spelling;
mod targets;
mod times;
