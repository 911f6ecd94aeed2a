//! What the HTTP port serves: tokens, and the stream of events.

use super::SECOND;
use crate::sim::harm::{Harm, Traffic, both_ways};
use crate::sim::ledger::Wish;
use crate::sim::world::{Going, Halt, World};

const USER: u32 = 1000;

impl World {
    fn make_token(&mut self, lifespan: Option<u32>) -> Going<String> {
        let secret = self.call("a token", |mut root| async move { root.as_user(USER).make_token(lifespan).await })?;
        self.expect("a token is acknowledged", secret.is_some(), true)?;
        secret.ok_or(Halt)
    }

    fn expect_everywhere(&mut self, secret: &str, is_accepted: bool) -> Going {
        for replica in self.cluster.site.replicas.clone() {
            let secret = secret.to_owned();
            let answer = self.call("a replica's verdict on a token", |root| async move {
                loop {
                    if let Some(is_accepted) = root.present(&secret, &replica).await {
                        return is_accepted;
                    }
                    tokio::time::sleep(SECOND / 10).await;
                }
            })?;
            self.expect("the token is accepted", answer, is_accepted)?;
        }
        Ok(())
    }

    pub(super) fn tokens(&mut self) -> Going {
        let (kept, revoked, brief) = (self.make_token(None)?, self.make_token(None)?, self.make_token(Some(3))?);
        self.expect_everywhere(&revoked, true)?;

        // The replica misses the revocation, and is back in touch while the call is under way.
        let (replicas, leader) = (self.cluster.site.replicas.clone(), self.leader());
        let straggler = replicas.iter().find(|replica| **replica != leader).ok_or(Halt)?.clone();
        let cut = both_ways(std::slice::from_ref(&straggler), &replicas, Traffic::Delayed);
        self.cluster.inflict(&cut);
        self.pass(SECOND)?;
        let secret = revoked.clone();
        self.call("a revocation", |mut root| async move { root.as_user(USER).revoke_token(&secret).await })?;
        let secret = revoked.clone();
        let call = self.spawn(0, |root| async move { root.present(&secret, &straggler).await });
        self.pass(SECOND / 2)?;
        self.cluster.repair(&cut);
        self.until("the straggler's verdict", |_| call.is_finished())?;

        self.fail_over()?;
        self.pass(4 * SECOND)?;
        self.expect_everywhere(&kept, true)?;
        self.expect_everywhere(&revoked, false)?;
        self.expect_everywhere(&brief, false)
    }

    /// A replica that starts again remembers no earlier event, and must ask the others.
    pub(super) fn watchers(&mut self) -> Going {
        for (round, replica) in self.cluster.site.replicas.clone().into_iter().take(2).enumerate() {
            self.submit(&format!("before{round}"), Wish { array: Some((8, 8)), ..Wish::default() })?;
            let kill = [Harm::Stop(replica)];
            self.cluster.inflict(&kill);
            let name = format!("during{round}");
            self.submit(&name, Wish { array: Some((8, 8)), ..Wish::default() })?;
            self.finish(&name)?;
            self.cluster.repair(&kill);
            self.pass(SECOND)?;
        }
        self.until("the watchers to catch up", |ledger| ledger.events.have_reached_all())?;
        self.expect("gaps", self.counted("gaps"), 0)
    }
}
