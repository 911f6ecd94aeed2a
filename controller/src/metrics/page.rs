//! One scrape's values. Names and labels are fixed in the code, so a fault in one is a bug.

use prometheus::core::Collector;
use prometheus::{GaugeVec, Histogram, IntCounterVec, Opts, Registry, TextEncoder};

pub(super) const WELL_NAMED: &str = "each metric has a valid name of its own";

pub(super) struct Page(Registry);

impl Page {
    pub fn new() -> Self {
        Self(Registry::new_custom(Some("muster".into()), None).expect(WELL_NAMED))
    }

    fn add(&mut self, metric: impl Collector + 'static) {
        self.0.register(Box::new(metric)).expect(WELL_NAMED);
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.gauges(name, help, [], [([], value)]);
    }

    /// Values with the same labels add up.
    pub fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let family = GaugeVec::new(Opts::new(name, help), &labels).expect(WELL_NAMED);
        values.into_iter().for_each(|(named, value)| family.with_label_values(&named).add(value));
        self.add(family);
    }

    pub fn counters(&mut self, name: &str, help: &str, label: &str, values: impl IntoIterator<Item = (String, u64)>) {
        let family = IntCounterVec::new(Opts::new(format!("{name}_total"), help), &[label]).expect(WELL_NAMED);
        values.into_iter().for_each(|(named, value)| family.with_label_values(&[named]).inc_by(value));
        self.add(family);
    }

    pub fn histogram(&mut self, histogram: &Histogram) {
        self.add(histogram.clone());
    }

    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.0.gather()).expect(WELL_NAMED)
    }
}
