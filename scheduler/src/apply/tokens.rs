//! Making and revoking tokens.

use bytes::Bytes;
use muster_proto::pb::token::Grant;
use muster_proto::pb::{self, Cause, Refusal, token_change::Action};
use muster_proto::{UNLIMITED, limits};

use crate::actor::Actor;
use crate::keys;
use crate::machine::{Machine, put};
use crate::tokens::holder;

impl Machine {
    pub(super) fn change_tokens(&mut self, actor: &Actor, change: pb::TokenChange) -> Result<(), Refusal> {
        // The token would have rights that a compute node cannot vouch for.
        actor.require_login_host("make or revoke tokens")?;
        let tokens = &self.state.tokens;
        let may_revoke = |token: &&pb::Token| actor.is_admin() || holder(token) == Some(actor.user.uid);
        let revoked =
            match change.action.ok_or_else(|| Cause::InvalidRequest.because("the request asks for nothing"))? {
                Action::Create(new) => return self.create_token(actor, new),
                Action::Revoke(id) => Some(digests(tokens.with_id(&id).filter(may_revoke)))
                    .filter(|found| !found.is_empty())
                    .ok_or_else(|| Cause::InvalidRequest.because("no token that you may revoke has this id"))?,
                Action::RevokeUser(name) if name == actor.user.name => digests(tokens.of(Some(actor.user.uid))),
                Action::RevokeUser(name) => {
                    actor.require_admin("revoke another user's tokens")?;
                    // A misspelt name must not pass for a revocation.
                    Some(digests(tokens.iter().filter(|token| token.user().is_some_and(|user| user.name == name))))
                        .filter(|found| !found.is_empty())
                        .ok_or_else(|| Cause::InvalidRequest.because("no token stands for this user"))?
                }
                Action::RevokeAll(_) => {
                    actor.require_admin("revoke all tokens")?;
                    digests(tokens.iter())
                }
            };
        revoked.iter().for_each(|digest| self.forget_token(digest));
        Ok(())
    }

    fn create_token(&mut self, actor: &Actor, new: pb::NewToken) -> Result<(), Refusal> {
        let (now, asked) = (self.now(), new.token.unwrap_or_default());
        if asked.digest.len() != pb::Token::DIGEST_BYTES || self.state.tokens.get(&asked.digest).is_some() {
            return Err(Cause::InvalidRequest.because("a token needs a digest of its own"));
        }
        let rules = self.state.site.config().tokens.filter(|_| !actor.is_admin()).unwrap_or_default();
        if rules.disabled {
            return Err(Cause::AccessDenied.because("only an administrator may make tokens (disable_token_creation)"));
        }
        if let Some(longest) = rules.longest_lifespan.filter(|&longest| new.lifespan > longest) {
            return Err(
                Cause::AccessDenied.because(format!("a token may last at most {longest} s (max_token_lifespan)"))
            );
        }
        let token = pb::Token {
            digest: asked.digest,
            created: now,
            expires: if new.lifespan == UNLIMITED { 0 } else { (now + i64::from(new.lifespan)).max(1) },
            created_by: actor.user.name.clone(),
            grant: Some(allowed_grant(actor, asked.grant)?),
        };
        let earlier: Vec<_> = self.state.tokens.of(holder(&token)).collect();
        let expired = earlier.iter().take_while(|token| token.has_expired(now)).count();
        let surplus = (earlier.len() + 1).saturating_sub(limits::TOKENS);
        digests(earlier.into_iter().take(expired.max(surplus))).iter().for_each(|digest| self.forget_token(digest));
        put(&mut self.writes, keys::named(keys::TOKENS, &token.digest), &token);
        self.state.tokens.insert(token);
        Ok(())
    }

    fn forget_token(&mut self, digest: &[u8]) {
        self.writes.insert(keys::named(keys::TOKENS, digest), None);
        self.state.tokens.remove(digest);
    }
}

fn digests<'a>(tokens: impl Iterator<Item = &'a pb::Token>) -> Vec<Bytes> {
    tokens.map(|token| token.digest.clone()).collect()
}

fn allowed_grant(actor: &Actor, asked: Option<Grant>) -> Result<Grant, Refusal> {
    match asked {
        Some(Grant::Enrolment(enrolment)) => {
            actor.require_admin("make a join token").map(|()| Grant::Enrolment(enrolment))
        }
        Some(Grant::User(other)) if other.user.as_ref().is_some_and(|user| user.name != actor.user.name) => actor
            .require_admin("make a token for another user")
            .map(|()| Grant::User(pb::Caller { via_node: None, ..other })),
        _ => {
            Ok(Grant::User(pb::Caller { user: Some(actor.user.clone()), groups: actor.groups.clone(), via_node: None }))
        }
    }
}
