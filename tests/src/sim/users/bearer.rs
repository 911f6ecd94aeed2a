//! Users who make and revoke tokens, and call the replicas' HTTP ports with them.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use muster_proto::UNLIMITED;
use muster_proto::pb::change_request::Change;
use muster_proto::pb::query_request::Query;
use muster_proto::pb::token::Grant;
use muster_proto::pb::{self, token_change::Action};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::client::Client;
use super::{Deed, keep_busy};
use crate::sim::accounting::MEMBERS;
use crate::sim::flaw::Flaw;
use crate::sim::ledger::{Check, Wish};

const LONGEST_PAUSE_MS: u64 = 400;
/// To as many replicas, chosen at random.
const COPIES_OF_A_REQUEST: u64 = 4;

pub(super) const DEEDS: &[Deed<Bearer>] = &[
    ("make a token", 3, |bearer| bearer.make().boxed()),
    ("revoke a token", 2, |bearer| bearer.revoke().boxed()),
    ("use a token", 10, |bearer| bearer.present().boxed()),
    ("submit under a key", 1, |bearer| bearer.submit().boxed()),
];

pub(super) struct Bearer {
    root: Client,
    /// Each with its user.
    secrets: Vec<(String, u32)>,
    submissions: u32,
}

impl AsMut<Client> for Bearer {
    fn as_mut(&mut self) -> &mut Client {
        &mut self.root
    }
}

pub async fn work(root: Client, end: Duration) {
    keep_busy(Bearer { root, secrets: Vec::new(), submissions: 0 }, DEEDS, LONGEST_PAUSE_MS, end).await;
}

impl Bearer {
    fn any_user(&mut self) -> Client {
        let uid = MEMBERS.choose(&mut self.root.random).expect("there are users").0;
        self.root.as_user(uid)
    }

    fn recent_token(&mut self) -> Option<(String, u32)> {
        self.secrets[self.secrets.len().saturating_sub(3)..].choose(&mut self.root.random).cloned()
    }

    async fn make(&mut self) -> Option<()> {
        let mut user = self.any_user();
        let lifespan = user.random.random_bool(0.4).then(|| user.random.random_range(1..=3));
        self.secrets.push((user.make_token(lifespan).await?, user.uid));
        self.present().await;
        Some(())
    }

    async fn revoke(&mut self) -> Option<()> {
        let (secret, uid) = self.recent_token()?;
        self.root.as_user(uid).revoke_token(&secret).await?;
        self.root.present_anywhere(&secret).await;
        Some(())
    }

    async fn present(&mut self) -> Option<()> {
        let (secret, _) = self.recent_token()?;
        self.root.present_anywhere(&secret).await.map(drop)
    }

    async fn submit(&mut self) -> Option<()> {
        let mut user = self.any_user();
        (user.uses_keys, self.submissions) = (true, self.submissions + 1);
        let has_accounts = user.ledger.lock().site.accounting.is_some();
        let account = MEMBERS.iter().find(|member| has_accounts && member.0 == user.uid).map(|member| member.1[0]);
        user.submit(&format!("keyed-{}", self.submissions), Wish { account, ..Wish::default() }).await.map(drop)
    }
}

impl Client {
    fn any_replica(&mut self) -> String {
        self.ledger.lock().replicas.wanted.choose(&mut self.random).expect("there are replicas").clone()
    }

    /// Gives its secret. Without a grant, it stands for the caller.
    pub(super) async fn ask_for_token(&mut self, grant: Option<Grant>, lifespan: u32) -> Option<String> {
        let secret = format!("token-{:08x}", self.random.random::<u32>());
        let token = Some(pb::Token { digest: pb::Token::digest_of(secret.as_bytes()), grant, ..Default::default() });
        let change = Change::Token(pb::TokenChange { action: Some(Action::Create(pb::NewToken { token, lifespan })) });
        if self.flaw != Some(Flaw::TokenLost)
            && let Some(refusal) = self.change(change).await?.refusal
        {
            self.ledger.lock().fail(Check::Accepted, format!("a token was refused: {refusal:?}"));
        }
        Some(secret)
    }

    pub async fn make_token(&mut self, lifespan: Option<u32>) -> Option<String> {
        let asked = self.ledger.lock().decided.time;
        let granted = lifespan.filter(|_| self.flaw != Some(Flaw::EndlessTokens)).unwrap_or(UNLIMITED);
        let secret = self.ask_for_token(None, granted).await?;
        self.ledger.lock().token_made(&secret, self.uid, asked, lifespan);
        Some(secret)
    }

    /// It is refused if the token is gone already.
    pub async fn revoke_token(&mut self, secret: &str) -> Option<()> {
        self.ledger.lock().tokens.get_mut(secret)?.revocation_sent = true;
        let id = pb::Token::digest_of(secret.as_bytes()).slice(..pb::Token::ID_BYTES);
        if self.flaw != Some(Flaw::TokenNotRevoked) {
            let outcome = self.change(Change::Token(pb::TokenChange { action: Some(Action::Revoke(id)) })).await?;
            outcome.refusal.is_none().then_some(())?;
        }
        let mut ledger = self.ledger.lock();
        ledger.note_count("tokens revoked", secret);
        ledger.tokens.get_mut(secret)?.is_revoked = true;
        Some(())
    }

    async fn present_anywhere(&mut self, secret: &str) -> Option<bool> {
        let replica = self.any_replica();
        self.present(secret, &replica).await
    }

    /// Makes a query with the token, as the HTTP port would. Says whether it was let in, if there is an answer.
    pub async fn present(&self, secret: &str, replica: &str) -> Option<bool> {
        let (presentation, secret) = (self.ledger.lock().presenting(secret), secret.to_owned());
        let answer = self.ports.call(replica, |controller| {
            let backend = controller.backend();
            async move {
                let Some(session) = backend.authenticate(&secret).await.ok()? else { return Some(None) };
                session.is_confirmed.then_some(())?;
                let mut pieces = backend.query(session.caller.clone(), Query::Licenses(pb::Empty {})).await.ok()?;
                pieces.next().await?.ok()?;
                Some(session.caller.user)
            }
        });
        let user = answer.await??;
        match &user {
            Some(user) => self.ledger.lock().token_accepted(presentation, replica, user.uid),
            None => self.ledger.lock().token_refused(presentation, replica),
        }
        Some(user.is_some())
    }

    /// Sends copies under one key, each with a fingerprint of its own. All answers must be that to one of them.
    pub(super) async fn change_under_key(&mut self, change: Change) -> Option<pb::Outcome> {
        let (key, mut first) = (self.random.random::<[u8; 16]>(), None);
        for fingerprint in (0..COPIES_OF_A_REQUEST).map(Some) {
            let (request_id, caller, change) = (key.to_vec().into(), Some(self.caller()), Some(change.clone()));
            let (request, replica) =
                (pb::ChangeRequest { request_id, caller, fingerprint, change }, self.any_replica());
            let answer = self.ports.call(&replica, |controller| {
                let backend = controller.backend();
                async move { backend.change(request).await.ok() }
            });
            let Some(outcome) = answer.await.flatten() else { continue };
            let mut ledger = self.ledger.lock();
            if first.is_some() {
                ledger.count("keys repeated");
            }
            let first = first.get_or_insert_with(|| outcome.clone());
            if *first != outcome || outcome.fingerprint.is_none() {
                ledger.fail(Check::Unique, format!("one key gets {first:?} and {outcome:?}"));
            }
        }
        first
    }
}
