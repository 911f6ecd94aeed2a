//! The scripts that clients submit, and how a machine reads them.

use std::time::Duration;

const HOG: &str = "exec tail /dev/zero\n";

pub struct Script {
    pub work: Duration,
    /// How long it takes to die of a SIGTERM.
    pub lingers: Duration,
    /// After its work it runs out of memory, and does not exit with 0.
    pub is_hog: bool,
}

impl Script {
    pub fn text(&self) -> String {
        let (lingers, work) = (self.lingers.as_secs_f64(), self.work.as_secs_f64());
        format!("#!/bin/sh\ntrap 'sleep {lingers} ; exit 1' TERM\nsleep {work}\n{}", if self.is_hog { HOG } else { "" })
    }

    pub fn read(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let times: Vec<_> =
            text.split_whitespace().filter_map(|word| word.parse().ok()).map(Duration::from_secs_f64).collect();
        let [lingers, work] = times[..] else { panic!("no client submitted this script: {text}") };
        Self { work, lingers, is_hog: text.ends_with(HOG) }
    }
}
