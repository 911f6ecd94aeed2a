//! Generic resources, gathered from the four ways of counting them into one need for each kind.

use muster_proto::pb::{self, Cause};

use crate::site::Site;

pub const GPU: &str = "gpu";

const MAX_KINDS: usize = 64;

/// A node gives the most that any of the counts implies. A count of 0 was not asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GresNeed {
    pub name: String,
    /// Empty for any.
    pub model: String,
    pub per_node: u64,
    pub per_socket: u64,
    /// See [`super::Counts`] for slots.
    pub per_slot: u64,
    /// Each node gives at least one of these.
    pub per_job: u64,
}

impl GresNeed {
    pub fn matches(&self, name: &str, model: &str) -> bool {
        self.name == name && (self.model.is_empty() || self.model == model)
    }

    /// Such as "gres/gpu:a100".
    pub fn tres(&self) -> String {
        let separator = if self.model.is_empty() { "" } else { ":" };
        format!("gres/{}{separator}{}", self.name, self.model)
    }
}

pub fn check_name(name: &str, site: &Site) -> Result<(), pb::Refusal> {
    let known = site.config().gres_types.iter().any(|known| known == name)
        || site.nodes().any(|(_, node)| node.gres.iter().any(|gres| gres.name == name));
    known.then_some(()).ok_or_else(|| Cause::InvalidGres.because(format!("there is no GRES named {name}")))
}

/// Needs that name a model come first, so that they are served before those that take any.
pub fn needs(parsed: &pb::ParsedRequest, site: &Site) -> Result<Vec<GresNeed>, pb::Refusal> {
    type Field = fn(&mut GresNeed) -> &mut u64;
    let lists: [(_, Field); 4] = [
        (&parsed.gres_per_node, |need| &mut need.per_node),
        (&parsed.gres_per_socket, |need| &mut need.per_socket),
        (&parsed.gres_per_task, |need| &mut need.per_slot),
        (&parsed.gres_per_job, |need| &mut need.per_job),
    ];
    let mut needs = Vec::<GresNeed>::new();
    for (list, field) in lists {
        for asked in list.iter().flat_map(|list| &list.gres) {
            check_name(&asked.name, site)?;
            if asked.count == 0 {
                continue;
            }
            // `--gres=gpu:a100:4 --gpus-per-task=1` counts the same GPUs twice over.
            let same = needs.iter_mut().position(|need| {
                let either_any = need.model.is_empty() || asked.model.is_empty();
                need.name == asked.name && (need.model == asked.model || (either_any && *field(need) == 0))
            });
            let at = same.unwrap_or_else(|| {
                needs.push(GresNeed { name: asked.name.clone(), ..GresNeed::default() });
                needs.len() - 1
            });
            if at == MAX_KINDS {
                return Err(Cause::InvalidGres.because(format!("a job may ask for at most {MAX_KINDS} kinds of GRES")));
            }
            let need = &mut needs[at];
            if need.model.is_empty() {
                need.model.clone_from(&asked.model);
            }
            *field(need) = field(need).saturating_add(asked.count);
        }
    }
    needs.sort_by(|a, b| (a.model.is_empty(), a).cmp(&(b.model.is_empty(), b)));
    Ok(needs)
}
