//! One scrape's values.

use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

pub(super) struct Page(Registry);

impl Page {
    pub fn new() -> Self {
        Self(Registry::with_prefix("muster"))
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    /// Values with the same labels add up.
    pub fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        values: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let family = Family::<Labels, Gauge<f64, std::sync::atomic::AtomicU64>>::default();
        for (named, value) in values {
            family.get_or_create(&labels.into_iter().zip(named).collect()).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    pub fn counters(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (String, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (named, value) in values {
            family.get_or_create(&vec![(label, named)]).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    pub fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.0.register(name, help, histogram.clone());
    }

    /// Without the line that ends a scrape.
    pub fn text(&self) -> String {
        let mut text = String::new();
        encode_registry(&mut text, &self.0).expect("a string takes any text");
        text
    }
}
