//! A few long-lived workers, started when they are first needed.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::pb;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::worker::Worker;

/// Scripts mostly wait, for `getent` or a database, so this need not follow the number of cores.
const WORKERS: usize = 4;
const START_TIME: Duration = Duration::from_secs(20);

pub struct Pool {
    program: OsString,
    arguments: Vec<&'static str>,
    turns: Semaphore,
    /// Each with the setup that it has.
    idle: Mutex<Vec<(Worker, Arc<pb::PolicySetup>)>>,
}

impl Pool {
    pub fn new(program: OsString, arguments: Vec<&'static str>) -> Self {
        Self { program, arguments, turns: Semaphore::new(WORKERS), idle: Mutex::default() }
    }

    /// The script's answer, or one that says why there is none. A worker returns to the pool only
    /// once it has answered, so an overrun or a caller that gives up kills it.
    pub async fn ask(&self, setup: Arc<pb::PolicySetup>, question: pb::PolicyQuestion) -> pb::PolicyAnswer {
        let _turn = self.turns.acquire().await;
        let budget = Duration::from_millis(setup.config.as_ref().map_or(0, |config| config.time_budget_ms).into());
        let cause =
            match timeout(START_TIME, self.hand_over(&setup, question)).await.unwrap_or_else(|late| Err(late.into())) {
                Err(error) => format!("no process could be started to run it: {error}"),
                Ok(mut worker) => match timeout(budget, worker.receive()).await {
                    Ok(Ok(answer)) => {
                        self.idle.lock().push((worker, setup));
                        return answer;
                    }
                    Ok(Err(error)) => format!("its process gave no answer: {error}"),
                    Err(_) => format!("it ran for longer than JobSubmitTimeout, {} s", budget.as_secs_f64()),
                },
            };
        pb::PolicyAnswer { failure: Some(format!("job_submit.lua: {cause}")), ..Default::default() }
    }

    async fn hand_over(&self, setup: &Arc<pb::PolicySetup>, mut question: pb::PolicyQuestion) -> io::Result<Worker> {
        let idle = self.idle.lock().pop();
        if let Some((mut worker, held)) = idle {
            question.setup = (!Arc::ptr_eq(&held, setup)).then(|| pb::PolicySetup::clone(setup));
            // A worker that died while idle is no fault of this job's.
            if worker.send(&question).await.is_ok() {
                return Ok(worker);
            }
        }
        question.setup = Some(pb::PolicySetup::clone(setup));
        let mut worker = Worker::start(&self.program, &self.arguments).await?;
        worker.send(&question).await?;
        Ok(worker)
    }
}
