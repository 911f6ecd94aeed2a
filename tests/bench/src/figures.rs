//! The median and the worst of some times, and whether they meet a target.

use std::fmt;
use std::time::Duration;

#[derive(Debug, PartialEq)]
pub struct Figures {
    pub median: Duration,
    /// The least time that 99 in 100 do not exceed.
    pub p99: Duration,
    pub worst: Duration,
}

impl FromIterator<Duration> for Figures {
    fn from_iter<T: IntoIterator<Item = Duration>>(times: T) -> Self {
        let mut times: Vec<_> = times.into_iter().collect();
        times.sort();
        let last = times.len() - 1;
        let p99 = times[(times.len() * 99).div_ceil(100) - 1];
        Self { median: (times[last / 2] + times[last.div_ceil(2)]) / 2, p99, worst: times[last] }
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, worst] = [self.median, self.worst].map(|time| time.as_secs_f64() * 1000.0);
        let decimals = if median < 10.0 { 2 } else { 0 };
        write!(f, "{median:.decimals$} / {worst:.decimals$} ms")
    }
}

pub struct Target {
    pub median: Option<Duration>,
    pub worst: Duration,
}

impl Target {
    pub const fn worst(worst: Duration) -> Self {
        Self { median: None, worst }
    }

    /// It is met only if all of the figures meet it.
    pub fn judge(&self, all: &[&Figures]) -> String {
        let Self { median, worst } = *self;
        let is_met = all.iter().all(|it| it.worst <= worst && median.is_none_or(|median| it.median <= median));
        let median = median.map(|median| format!("{median:?} / ")).unwrap_or_default();
        format!("{median}{worst:?}: {}", verdict(is_met))
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(millis: &[u64]) -> Figures {
        millis.iter().copied().map(Duration::from_millis).collect()
    }

    #[test]
    fn the_median_is_the_middle_or_between_the_two() {
        let shown = [&[40][..], &[90, 10, 20], &[90, 10, 40, 20], &[1, 2]].map(|times| figures(times).to_string());
        assert_eq!(shown, ["40 / 40 ms", "20 / 90 ms", "30 / 90 ms", "1.50 / 2.00 ms"]);
    }

    #[test]
    fn one_time_in_a_hundred_is_over_the_percentile() {
        let p99 = |count| figures(&Vec::from_iter(1..=count)).p99.as_millis();
        assert_eq!([1, 50, 100, 1000].map(p99), [1, 50, 99, 990]);
    }

    #[test]
    fn one_figure_over_its_bound_misses_the_target() {
        let target = Target { median: Some(Duration::from_secs(1)), worst: Duration::from_secs(2) };
        let good = figures(&[1, 1000, 2000]);
        assert_eq!(target.judge(&[&good]), "1s / 2s: met");
        for bad in [figures(&[1001]), figures(&[1, 1, 2001])] {
            assert_eq!(target.judge(&[&good, &bad]), "1s / 2s: MISSED");
        }
    }
}
