//! Muster's wire and disk schemas, TLS identities and client retry.
