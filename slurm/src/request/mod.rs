//! The text fields of a job request, parsed for the log. The submit policy sees and edits the text,
//! so the replica calls this after it. Whether the names exist is for admission to say.

mod array;
mod constraint;
mod counts;
mod dependency;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use muster_proto::limits;
use muster_proto::pb::{Cause, JobRequest, NameList, ParsedRequest, Refusal};
use prost::Message;

pub use array::parse_targets;

use crate::hostlist;

/// A sentence that names what is wrong with a field.
type Fault = String;

pub fn parse(request: &JobRequest) -> Result<ParsedRequest, Refusal> {
    let mut parsed = parse_component(request)?;
    let mut bytes = parsed.encoded_len();
    let within = |bytes: usize| {
        let limit = limits::PARSED_BYTES >> 20;
        let over = || Cause::InvalidRequest.because(format!("the job's lists expand to over {limit} MiB"));
        if bytes > limits::PARSED_BYTES { Err(over()) } else { Ok(()) }
    };
    within(bytes)?;
    for component in &request.components {
        let component = parse_component(component)?;
        bytes += component.encoded_len();
        within(bytes)?;
        parsed.components.push(component);
    }
    Ok(parsed)
}

fn parse_component(request: &JobRequest) -> Result<ParsedRequest, Refusal> {
    if request.encoded_len() > limits::REQUEST_BYTES {
        let limit = limits::REQUEST_BYTES >> 20;
        return Err(Cause::InvalidRequest.because(format!("the job's options and arguments are over {limit} MiB")));
    }
    let gres = |text| field(text, "GRES", Cause::InvalidGres, counts::gres);
    Ok(ParsedRequest {
        partitions: field(&request.partitions, "partition list", Cause::InvalidPartition, partitions)?,
        required_nodes: field(&request.required_nodes, "node list", Cause::InvalidNodeName, nodes)?,
        excluded_nodes: field(&request.excluded_nodes, "excluded nodes", Cause::InvalidNodeName, nodes)?,
        constraint: field(&request.constraint, "constraint", Cause::InvalidFeature, constraint::parse)?,
        preferred: field(&request.preferred, "preference", Cause::InvalidFeature, constraint::parse)?,
        gres_per_node: gres(&request.gres_per_node)?,
        gres_per_job: gres(&request.gres_per_job)?,
        gres_per_task: gres(&request.gres_per_task)?,
        gres_per_socket: gres(&request.gres_per_socket)?,
        licenses: field(&request.licenses, "licenses", Cause::InvalidLicense, counts::licenses)?,
        dependency: field(&request.dependency, "dependency", Cause::InvalidDependency, dependency::parse)?,
        array: field(&request.array, "array", Cause::InvalidArray, array::parse)?,
        components: Vec::new(),
    })
}

fn field<T: Default>(
    text: &Option<String>,
    what: &str,
    cause: Cause,
    parse: fn(&str) -> Result<T, Fault>,
) -> Result<Option<T>, Refusal> {
    let parse = |text: &str| match text.trim() {
        "" => Ok(T::default()),
        text => parse(text).map_err(|fault| cause.because(format!("{what} {}: {fault}", quoted(text)))),
    };
    text.as_deref().map(parse).transpose()
}

/// A user's text for a message: on one line, and cut if it is long.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// The items of a list, without blanks or empty ones.
fn items(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

/// The items of a list that has commas between them, and names things of the cluster's.
fn short_list(text: &str) -> Result<impl Iterator<Item = &str>, Fault> {
    match items(text, ',').nth(limits::LIST_ITEMS) {
        Some(_) => Err(format!("it has more than {} items", limits::LIST_ITEMS)),
        None => Ok(items(text, ',')),
    }
}

fn partitions(text: &str) -> Result<NameList, Fault> {
    let names = short_list(text)?.unique().map(str::to_owned).collect_vec();
    if names.is_empty() { Err("it names no partition".into()) } else { Ok(NameList { names }) }
}

fn nodes(text: &str) -> Result<NameList, Fault> {
    let names = hostlist::expand_within(text, limits::REQUEST_BYTES).map_err(|error| error.to_string())?;
    Ok(NameList { names: names.into_iter().unique().collect() })
}
