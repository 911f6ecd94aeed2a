//! Looks at the GPUs again and again on a thread of its own, so that a hung driver holds nobody up.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::nvml::{Gpu, Look};

#[derive(Clone, Copy)]
pub struct Pace {
    first_wait: Duration,
    between_looks: Duration,
    /// A look that takes longer has hung, and no GPU counts as working.
    patience: Duration,
}

impl Pace {
    pub const USUAL: Self = Self {
        first_wait: Duration::from_secs(5),
        between_looks: Duration::from_secs(15),
        patience: Duration::from_secs(120),
    };
}

#[derive(Clone, Debug, Default)]
pub struct Sight {
    /// Every GPU that was ever seen, by minor number, and whether it still answers.
    pub gpus: BTreeMap<u32, (Gpu, bool)>,
    pub problems: Vec<String>,
    pub pending: bool,
}

impl Sight {
    pub fn update(&mut self, look: Look) {
        self.gpus.values_mut().for_each(|(_, answers)| *answers = false);
        self.gpus.extend(look.gpus.into_iter().map(|gpu| (gpu.minor, (gpu, true))));
        (self.problems, self.pending) = (look.problems, false);
    }
}

struct State {
    sight: Sight,
    looking_since: Option<Instant>,
}

pub struct Watch {
    state: Arc<Mutex<State>>,
    patience: Duration,
    /// Dropping it ends the thread.
    _alive: mpsc::Sender<()>,
}

impl Watch {
    pub fn start(mut look: impl FnMut() -> Look + Send + 'static, pace: Pace) -> Self {
        let sight = Sight { pending: true, ..Sight::default() };
        let state = Arc::new(Mutex::new(State { sight, looking_since: Some(Instant::now()) }));
        let ((alive, dropped), (first_look, first_done)) = (mpsc::channel(), mpsc::channel::<()>());
        let (shared, mut first_look) = (state.clone(), Some(first_look));
        let spawned = thread::Builder::new().name("nvml".into()).spawn(move || {
            loop {
                let seen = look();
                let mut state = lock(&shared);
                state.sight.update(seen);
                state.looking_since = None;
                drop((state, first_look.take()));
                if dropped.recv_timeout(pace.between_looks) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                lock(&shared).looking_since = Some(Instant::now());
            }
        });
        match spawned {
            Ok(_) => _ = first_done.recv_timeout(pace.first_wait),
            Err(error) => lock(&state).sight.update(nothing(format!("no thread can be started for NVML: {error}"))),
        }
        Self { state, patience: pace.patience, _alive: alive }
    }

    pub fn latest(&self) -> Sight {
        let state = lock(&self.state);
        let mut sight = state.sight.clone();
        if state.looking_since.is_some_and(|since| since.elapsed() > self.patience) {
            sight.update(nothing(format!("NVML has not answered for over {} s", self.patience.as_secs())));
        }
        sight
    }
}

fn nothing(problem: String) -> Look {
    Look { gpus: Vec::new(), problems: vec![problem] }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_for(watch: &Watch, expected: &[bool]) -> Sight {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let sight = watch.latest();
            if !sight.pending && sight.gpus.values().map(|(_, answers)| answers).eq(expected) {
                return sight;
            }
            assert!(Instant::now() < deadline, "still {sight:?}");
            thread::sleep(Duration::from_millis(2));
        }
    }

    /// Each look hangs until the test supplies the minor numbers that it finds.
    fn watch(patience: Duration) -> (Watch, mpsc::Sender<Vec<u32>>) {
        let (answer, answers) = mpsc::channel::<Vec<u32>>();
        let look = move || {
            let gpus = answers.recv().unwrap_or_default().into_iter().map(|minor| Gpu { minor, ..Gpu::default() });
            Look { gpus: gpus.collect(), problems: Vec::new() }
        };
        (
            Watch::start(look, Pace { first_wait: Duration::from_millis(10), between_looks: Duration::ZERO, patience }),
            answer,
        )
    }

    #[test]
    fn answers_from_the_latest_look_and_remembers_what_has_gone() {
        let (watch, answer) = watch(Duration::MAX);
        assert!(watch.latest().pending);
        for (minors, expected) in [(vec![1, 0], [true, true]), (vec![1], [false, true]), (vec![0, 1], [true, true])] {
            answer.send(minors).unwrap();
            wait_for(&watch, &expected);
        }
    }

    #[test]
    fn a_look_that_hangs_loses_every_gpu() {
        let (watch, answer) = watch(Duration::from_millis(50));
        answer.send(vec![0]).unwrap();
        assert!(wait_for(&watch, &[false]).problems[0].contains("has not answered"));
    }
}
