//! A token stands for its user on every replica, until it is revoked or has expired.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::power::CLOCK_SLACK;
use super::{Check, Ledger};
use crate::sim::standin::clock::{now, unix_seconds};

/// By then, after a fault, every replica has read the others' clocks.
const CLOCKS_KNOWN: Duration = Duration::from_secs(3);

/// Those that were acknowledged, by their secrets.
pub type Tokens = BTreeMap<String, Token>;

pub struct Token {
    uid: u32,
    /// By the cluster's time. None is never.
    expires: Option<RangeInclusive<i64>>,
    pub revocation_sent: bool,
    pub is_revoked: bool,
}

/// What was known when a token was handed to a replica.
pub struct Presentation {
    secret: String,
    was_revoked: bool,
    had_expired: bool,
}

impl Ledger {
    /// `asked` is the log's time when it was asked for.
    pub fn token_made(&mut self, secret: &str, uid: u32, asked: i64, lifespan: Option<u32>) {
        self.note_count("tokens made", format_args!("{secret} for {uid}, lasting {lifespan:?}"));
        let expires = lifespan.map(i64::from).map(|lifespan| asked + lifespan..=self.decided.time + lifespan);
        self.tokens.insert(secret.to_owned(), Token { uid, expires, revocation_sent: false, is_revoked: false });
    }

    pub fn presenting(&self, secret: &str) -> Presentation {
        // The cluster's time stands still on a replica that knows too few clocks.
        let is_calm = now() > self.last_harm + CLOCKS_KNOWN && !self.site.has_operator;
        let time = if is_calm { unix_seconds(now() - CLOCK_SLACK) } else { self.decided.time };
        let token = &self.tokens[secret];
        let had_expired = token.expires.as_ref().is_some_and(|expires| *expires.end() <= time);
        Presentation { secret: secret.to_owned(), was_revoked: token.is_revoked, had_expired }
    }

    /// The replica has then answered a query that needs a quorum, as this user.
    pub fn token_accepted(
        &mut self,
        Presentation { secret, was_revoked, had_expired }: Presentation,
        replica: &str,
        uid: u32,
    ) {
        self.note_count("tokens accepted", format_args!("{secret} on {replica}"));
        let faults = [
            (uid != self.tokens[&secret].uid, "as another user's"),
            (was_revoked, "after its revocation"),
            (had_expired, "after its expiry"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(is_so, _)| *is_so) {
            self.fail(Check::Tokens, format!("{replica} accepts {secret} {fault}"));
        }
    }

    pub fn token_refused(&mut self, Presentation { secret, .. }: Presentation, replica: &str) {
        let token = &self.tokens[&secret];
        let latest = unix_seconds(now() + CLOCK_SLACK);
        if token.revocation_sent {
            self.note_count("tokens refused after their revocation", format_args!("{secret} on {replica}"));
        } else if token.expires.as_ref().is_some_and(|expires| *expires.start() <= latest) {
            self.note_count("tokens refused after their expiry", format_args!("{secret} on {replica}"));
        } else {
            self.fail(Check::Tokens, format!("{replica} refuses {secret}, which is in force"));
        }
    }
}
