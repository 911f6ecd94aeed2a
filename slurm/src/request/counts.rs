//! Lists of counted things: GRES and licenses.

use itertools::Itertools;
use muster_proto::pb::{GresCount, GresList, LicenseCount, LicenseRequest};

use super::{Fault, quoted, short_list};
use crate::size::{parse_count, parse_digits};

/// Where a name and model repeat, the last count holds. A count of 0 asks for none.
pub(super) fn gres(text: &str) -> Result<GresList, Fault> {
    let items = short_list(text)?.map(|item| item.strip_prefix("gres:").or(item.strip_prefix("gres/")).unwrap_or(item));
    let all: Vec<_> = items.filter(|item| !item.eq_ignore_ascii_case("none")).map(one_gres).try_collect()?;
    let last = all.into_iter().rev().unique_by(|gres| (gres.name.clone(), gres.model.clone()));
    let mut gres = last.filter(|gres| gres.count > 0).collect_vec();
    gres.reverse();
    Ok(GresList { gres })
}

fn one_gres(item: &str) -> Result<GresCount, Fault> {
    let count = |text| parse_count(text).ok_or_else(|| format!("{} is not a count", quoted(text)));
    let (name, model, count) = match item.splitn(4, [':', '=']).collect_vec()[..] {
        ref fields if fields.contains(&"") => {
            return Err(format!("{} has an empty part", quoted(item)));
        }
        [name] => (name, "", 1),
        // A model may start with a digit, as 2080ti does.
        [name, model] if parse_count(model).is_none() && model.contains(char::is_alphabetic) => (name, model, 1),
        [name, number] => (name, "", count(number)?),
        [name, model, number] => (name, model, count(number)?),
        _ => return Err(format!("{} is not NAME[:TYPE][:COUNT]", quoted(item))),
    };
    Ok(GresCount { name: name.into(), model: model.into(), count })
}

/// Counts of one name add up, unless they are alternatives.
pub(super) fn licenses(text: &str) -> Result<LicenseRequest, Fault> {
    let any = text.contains('|');
    if any && text.contains([',', ';']) {
        return Err("it mixes , (all of them) with | (any of them)".into());
    }
    let text = text.replace(['|', ';'], ",");
    let all: Vec<_> = short_list(&text)?.map(one_license).try_collect()?;
    let totals = all.iter().copied().into_grouping_map().fold(0, |sum: u64, _, count| sum.saturating_add(count));
    let wanted = all.into_iter().map(|(name, count)| (name, if any { count } else { totals[name] })).unique();
    let licenses =
        wanted.filter(|&(_, count)| count > 0).map(|(name, count)| LicenseCount { name: name.into(), count });
    let licenses = licenses.collect_vec();
    Ok(LicenseRequest { any: any && licenses.len() > 1, licenses })
}

fn one_license(item: &str) -> Result<(&str, u64), Fault> {
    match item.split_once([':', '*', '=']).unwrap_or((item, "1")) {
        ("", _) => Err("a license's name is missing".into()),
        (name, count) => Ok((name, parse_digits(count).ok_or_else(|| format!("{} is not a count", quoted(count)))?)),
    }
}
