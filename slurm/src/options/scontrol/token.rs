//! `scontrol token`.

use muster_proto::{Seconds, UNLIMITED};

use super::Command;
use crate::options::Error;
use crate::size::parse_digits;

const USUAL_LIFESPAN: Seconds = 1800;

pub fn parse(words: &[String]) -> Result<Command, Error> {
    let (mut user, mut lifespan) = (None, USUAL_LIFESPAN);
    for word in words {
        let invalid = || Error::Plain(format!("Invalid option: {word}"));
        let (key, value) = word.split_once('=').filter(|(_, value)| !value.is_empty()).ok_or_else(invalid)?;
        match (&*key.to_ascii_lowercase(), &*value.to_ascii_lowercase()) {
            ("username", _) => user = Some(value.to_owned()),
            ("lifespan", "infinite" | "unlimited") => lifespan = UNLIMITED,
            ("lifespan", seconds) => {
                lifespan = parse_digits(seconds).filter(|&seconds| seconds > 0).ok_or_else(invalid)?
            }
            _ => return Err(invalid()),
        }
    }
    Ok(Command::Token(user, lifespan))
}
