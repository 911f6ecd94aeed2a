//! The words after `scontrol reboot` and `scontrol cancel_reboot`.

use muster_proto::pb::change_request::Change;
use muster_proto::pb::{AfterReboot, NodeAction, NodeChange, Reboot};

use super::{Command, too};
use crate::options::update::node_list;
use crate::options::{Error, abbreviates};

pub fn request(words: &[String]) -> Result<Command, Error> {
    let (mut reboot, mut reason, mut lists) = (Reboot::default(), "", Vec::new());
    for word in words {
        match word.split_once('=') {
            None if word.eq_ignore_ascii_case("ASAP") => reboot.asap = true,
            None => lists.push(word),
            Some((key, state)) if key.eq_ignore_ascii_case("nextstate") => reboot.set_next_state(next_state(state)?),
            Some((key, text)) if key.eq_ignore_ascii_case("reason") => reason = text.trim_matches('"'),
            Some(_) => return Err(Error::Plain(format!("Invalid input: {word}\nRequest aborted"))),
        }
    }
    let nodes = match lists[..] {
        [] => return Err(Error::Plain("Missing node list. Specify ALL|<NodeList>".into())),
        [list] => node_list(list)?,
        _ => return Err(too("many", "reboot")),
    };
    let action = NodeAction::Reboot.into();
    Ok(Command::Reboot(NodeChange { nodes, action, reason: reason.into(), reboot: Some(reboot) }))
}

fn next_state(name: &str) -> Result<AfterReboot, Error> {
    let states = [("DOWN", AfterReboot::Down), ("RESUME", AfterReboot::Resume)];
    let found = states.into_iter().find(|(known, _)| abbreviates(name, known, 1));
    found
        .map(|(_, state)| state)
        .ok_or_else(|| Error::Plain(format!("Invalid state: {name}\nValid states: DOWN, RESUME")))
}

pub fn cancel(words: &[String]) -> Result<Command, Error> {
    let nodes = match words {
        [] => return Err(Error::Plain("missing argument for keyword:cancel_reboot".into())),
        [list] => node_list(list)?,
        _ => return Err(too("many", "cancel_reboot")),
    };
    let change = NodeChange { nodes, action: NodeAction::CancelReboot.into(), ..Default::default() };
    Ok(Command::Update(Box::new(Change::Nodes(change))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{Context, scontrol};

    fn parse(line: &str) -> Result<Command, String> {
        let words: Vec<_> = line.split(' ').map(Into::into).collect();
        let context = Context { variables: &[], now: jiff::ZonedDateTime::now };
        scontrol::parse(&words, context).map(|(_, command)| command).map_err(|error| error.report("scontrol"))
    }

    #[test]
    fn a_reboot_takes_its_words_in_any_order() {
        let expected = NodeChange {
            nodes: vec!["n1".into(), "n2".into()],
            action: NodeAction::Reboot.into(),
            reason: "a=b".into(),
            reboot: Some(Reboot { asap: true, next_state: AfterReboot::Resume.into(), ..Default::default() }),
        };
        assert_eq!(parse("reboot_nodes NextState=resume n[1-2] asap reason=a=b"), Ok(Command::Reboot(expected)));
        assert!(parse("cancel_reboot n1").is_ok());
        assert_eq!(parse("cancel_reboot n1"), parse("update node=n1 state=cancel_reboot"));
    }

    #[test]
    fn no_node_is_rebooted_unless_it_is_named() {
        for (line, cause) in [
            ("reboot", "Missing node list"),
            ("reboot ASAP", "Missing node list"),
            ("reboot ,", "Invalid NodeName"),
            ("reboot n1 n2", "too many arguments for keyword:reboot"),
            ("reboot nextstate=idle n1", "Valid states: DOWN, RESUME"),
            ("reboot next=down n1", "Invalid input: next=down"),
            ("cancel_reboot", "missing argument"),
        ] {
            assert!(parse(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
