//! Charts in SVG, with one series for each configuration. page.css colours them.

use itertools::Itertools;
use maud::{Markup, html};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 240.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 42.0;
const COLOURS: usize = 6;

pub fn series_class(series: usize) -> String {
    format!("series-{}", series % COLOURS)
}

/// From 0 to a round number.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64>) -> Self {
        let most = values.fold(0.0, f64::max);
        let least_step = if most > 0.0 { most / 5.0 } else { 0.2 };
        let decade = 10_f64.powf(least_step.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|times| times * decade).into_iter().find(|&step| step >= least_step);
        let step = step.unwrap_or(10.0 * decade);
        Self { step, steps: ((most / step).ceil() as u32).max(1) }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        tenths(from + (to - from) * value / (self.step * f64::from(self.steps)))
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        (0..=self.steps)
            .map(|tick| f64::from(tick) * self.step)
            .map(move |value| (value, format!("{value:.decimals$}")))
    }
}

fn tenths(value: f64) -> f64 {
    (10.0 * value).round() / 10.0
}

fn frame(title: &str, across: &str, up: &Axis, marks: Markup) -> Markup {
    html! {
        figure {
            figcaption { (title) }
            svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(title) {
                @for (value, label) in up.ticks() {
                    @let y = up.place(value, BOTTOM, TOP);
                    line x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
                    text x=(LEFT - 6.0) y=(y + 4.0) text-anchor="end" { (label) }
                }
                text x=(LEFT.midpoint(RIGHT)) y=(HEIGHT - 6.0) text-anchor="middle" { (across) }
                (marks)
            }
        }
    }
}

fn label_below(x: f64, label: &str) -> Markup {
    html! { text x=(x) y=(BOTTOM + 16.0) text-anchor="middle" { (label) } }
}

pub fn lines(title: &str, across: &str, series: &[Vec<(f64, f64)>]) -> Markup {
    let points = || series.iter().flatten();
    let (along, up) = (Axis::covering(points().map(|point| point.0)), Axis::covering(points().map(|point| point.1)));
    let point = |&(x, y): &(f64, f64)| format!("{},{}", along.place(x, LEFT, RIGHT), up.place(y, BOTTOM, TOP));
    let marks = html! {
        @for (value, label) in along.ticks() { (label_below(along.place(value, LEFT, RIGHT), &label)) }
        @for (at, points) in series.iter().enumerate() {
            polyline class=(series_class(at)) points=(points.iter().map(point).join(" ")) {}
        }
    };
    frame(title, across, &up, marks)
}

/// Each class has a value for each series.
pub fn bars(title: &str, across: &str, classes: &[(&str, Vec<f64>)]) -> Markup {
    let up = Axis::covering(classes.iter().flat_map(|(_, values)| values).copied());
    let room = (RIGHT - LEFT) / classes.len().max(1) as f64;
    let marks = html! {
        @for (class, (name, values)) in classes.iter().enumerate() {
            @let (left, width) = (LEFT + room * class as f64, 0.8 * room / values.len() as f64);
            (label_below(tenths(left + room / 2.0), name))
            @for (at, &value) in values.iter().enumerate() {
                @let (x, y) = (left + 0.1 * room + width * at as f64, up.place(value, BOTTOM, TOP));
                rect class=(series_class(at)) x=(tenths(x)) y=(y) width=(tenths(width)) height=(tenths(BOTTOM - y)) {
                    title { (format!("{value:.2}")) }
                }
            }
        }
    };
    frame(title, across, &up, marks)
}
