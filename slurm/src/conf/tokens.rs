//! `AuthAltParameters`.

use muster_proto::pb;

use super::Error;
use super::setting::{LONG, Section};

pub fn read(settings: &Section) -> Result<Option<pb::TokenConfig>, Error> {
    let longest = settings.word("AuthAltParameters", "max_token_lifespan");
    let config = pb::TokenConfig {
        disabled: settings.has("AuthAltParameters", "disable_token_creation"),
        longest_lifespan: longest.map(|seconds| seconds.limit(LONG)).transpose()?.flatten(),
    };
    Ok((config != pb::TokenConfig::default()).then_some(config))
}
