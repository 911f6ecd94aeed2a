//! Reading a request's path, query and body, with a [`Problem`] for whatever is wrong with them.

use axum::body::to_bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use itertools::Itertools;
use muster_proto::limits::REQUEST_BYTES;
use muster_proto::pb;
use muster_slurm::hostlist;
use muster_slurm::options::Context;
use muster_slurm::output::queue;
use muster_slurm::request::parse_targets;
use serde::de::DeserializeOwned;

use super::problem::Problem;

const USUAL_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 5_000;

fn malformed(what: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, format!("{what}: {cause}"))
}

/// JSON, whatever its `Content-Type` says.
pub(super) struct Content<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Content<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        // It was read, within its limit, when the request was admitted.
        let bytes = to_bytes(request.into_body(), usize::MAX).await.map_err(|error| malformed("the body", error))?;
        axum::Json::from_bytes(&bytes)
            .map(|json| Self(json.0))
            .map_err(|rejection| Problem::new(StatusCode::BAD_REQUEST, rejection.body_text()))
    }
}

pub(super) struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Problem> {
        serde_html_form::from_str(head.uri.query().unwrap_or_default())
            .map(Self)
            .map_err(|error| malformed("the query", error))
    }
}

/// The one variable part of a path.
pub(super) struct Named(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Problem> {
        Path::from_request_parts(head, state)
            .await
            .map(|path| Self(path.0))
            .map_err(|error| malformed("the path", error))
    }
}

pub(super) fn target(id: &str) -> Result<pb::JobTarget, Problem> {
    let target = parse_targets(id).into_iter().flatten().exactly_one();
    target.map_err(|_| pb::Cause::InvalidJobId.because("a job's id is like 12, 12_3 or 12+1").into())
}

/// A parameter may be repeated, and each value may be a list with commas.
pub(super) fn items(values: &[String]) -> Vec<String> {
    values
        .iter()
        .flat_map(|value| value.split(','))
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .map(str::to_owned)
        .collect()
}

/// Each value is a hostlist.
pub(super) fn nodes(values: &[String]) -> Result<Vec<String>, Problem> {
    hostlist::expand_within(&values.join(","), REQUEST_BYTES).map_err(|error| Problem::invalid(error.to_string()))
}

pub(super) fn numbers<N: std::str::FromStr>(key: &str, values: &[String]) -> Result<Vec<N>, Problem> {
    items(values)
        .iter()
        .map(|item| item.parse().map_err(|_| malformed(key, format!("{item:?} is not a number"))))
        .collect()
}

pub(super) fn job_states(values: &[String]) -> Result<Vec<i32>, Problem> {
    let states = |word: &String| {
        let known = queue::parse_states(word).ok().filter(|states| !states.is_empty());
        known.ok_or_else(|| malformed("state", format!("no job is ever {word:?}")))
    };
    items(values).iter().map(states).flatten_ok().map_ok(Into::into).collect()
}

pub(super) fn page_size(limit: Option<u32>) -> Result<u32, Problem> {
    let limit = limit.unwrap_or(USUAL_PAGE);
    if limit > LARGEST_PAGE {
        Err(malformed("limit", format!("a page has at most {LARGEST_PAGE} items")))
    } else {
        Ok(limit)
    }
}

pub(super) fn bad_cursor() -> Problem {
    malformed("after", "this is not the `next` of a page")
}

/// For reading Slurm's options. A time without a zone is in the replica's.
pub(super) fn slurm_context(variables: &[(std::ffi::OsString, std::ffi::OsString)]) -> Context<'_> {
    Context { variables, now: jiff::ZonedDateTime::now }
}

/// What `scontrol` makes of these words, and of `KEY=VALUE` for each setting that has a value.
pub(super) fn scontrol(
    words: &[&str],
    settings: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> Result<muster_slurm::options::scontrol::Command, Problem> {
    let settings = settings.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?)));
    let words = words.iter().map(|&word| word.to_owned()).chain(settings).map(Into::into).collect_vec();
    Ok(muster_slurm::options::scontrol::parse(&words, slurm_context(&[]))?.1)
}
