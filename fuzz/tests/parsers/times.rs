use muster_fuzz::world::{self, NOW, ZONE};
use muster_proto::UNLIMITED;
use muster_slurm::output::text::{long_duration, short_duration};
use muster_slurm::size::{parse_count, parse_mebibytes};
use muster_slurm::time::{parse_duration, parse_instant, parse_limit, parse_past_instant};
use proptest::prelude::*;

use crate::spelling::speller;

/// Of any magnitude, which a uniform choice would not give.
fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)
}

proptest! {
    #[test]
    fn each_form_of_duration_is_its_sum(d in 0..60_000u64, h in 0..100u64, m in 0..100u64, s in 0..100u64) {
        for (text, [d, h, m, s]) in [
            (format!("{m}"), [0, 0, m, 0]),
            (format!("{m}:{s}"), [0, 0, m, s]),
            (format!("{h:02}:{m:02}:{s:02}"), [0, h, m, s]),
            (format!("{d}-{h}"), [d, h, 0, 0]),
            (format!("{d}-{h}:{m:02}"), [d, h, m, 0]),
            (format!("{d}-{h}:{m}:{s}"), [d, h, m, s]),
        ] {
            let total = ((d * 24 + h) * 60 + m) * 60 + s;
            let limited = |seconds| u32::try_from(seconds).ok().filter(|&seconds| seconds < UNLIMITED);
            prop_assert_eq!(parse_duration(&text), limited(total), "{}", text);
            prop_assert_eq!(parse_limit(&text), limited(total.next_multiple_of(60)), "{}", text);
        }
    }

    #[test]
    fn a_printed_duration_reads_back(seconds in number().prop_map(|number| number.try_into().unwrap_or(UNLIMITED))) {
        prop_assert_eq!(parse_duration(&long_duration(seconds)), Some(seconds));
        prop_assert_eq!(parse_duration(&short_duration(seconds)), Some(seconds));
    }

    #[test]
    fn each_form_of_date_is_the_same_instant(at in NOW..NOW + 70 * 365 * 86_400, mut speller in speller()) {
        let local = jiff::Timestamp::from_second(at).unwrap().to_zoned_datetime(ZONE.clone());
        let date = speller.pick(&["%Y-%m-%dT", "%Y-%m-%d ", "%m/%d/%y-", "%m/%d/%Y ", "%m.%d.%y-", "%m%d%y-"]);
        let clock = speller.pick(&["%H:%M:%S", "%I:%M:%S %p", "%-I:%M:%S%p"]);
        let text = speller.case(&jiff::fmt::strtime::format(format!("{date}{clock}"), &local).unwrap());
        let read = parse_instant(&text, &world::now())?;
        // An hour comes twice each autumn.
        prop_assert_eq!(world::style().instant(read, ""), world::style().instant(at, ""), "{}", text);
        prop_assert_eq!(parse_past_instant(&text, &world::now()), Ok(read));
    }

    #[test]
    fn a_time_of_day_is_the_next_one_or_todays(hour in 0..24i64, minute in 0..60i64) {
        let (text, today) = (format!("{hour}:{minute:02}"), NOW + (hour - 9) * 3600 + minute * 60);
        prop_assert_eq!(parse_past_instant(&text, &world::now()), Ok(today));
        prop_assert_eq!(parse_instant(&text, &world::now()), Ok(if today < NOW { today + 86_400 } else { today }));
    }

    #[test]
    fn an_offset_counts_its_unit(count in -2000..2000i64, mut speller in speller()) {
        let (unit, seconds) =
            speller.pick(&[("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)]);
        let text = format!("now{count:+}{}{}", speller.blanks(), speller.abbreviation(unit, 1));
        prop_assert_eq!(parse_instant(&speller.case(&text), &world::now()), Ok(NOW + count * seconds));
    }

    #[test]
    fn a_size_is_exact_or_refused(number in number(), power in 1..=5usize, mut speller in speller()) {
        let text = format!("{number}{}{}", &"KMGTP"[power - 1..power], speller.pick(&["", "B"]));
        let (text, bytes) = (speller.case(&text), u128::from(number) << (10 * power));
        prop_assert_eq!(parse_count(&text), bytes.try_into().ok());
        prop_assert_eq!(parse_mebibytes(&text), bytes.div_ceil(1 << 20).try_into().ok());
        prop_assert_eq!(parse_mebibytes(&number.to_string()), Some(number));
    }
}
