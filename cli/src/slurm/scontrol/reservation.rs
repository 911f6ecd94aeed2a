//! `scontrol create`, `update` and `delete` of a reservation.

use muster_proto::pb::{self, Cause, change_request::Change, reservation_change::Action};
use muster_slurm::options::Error;
use muster_slurm::size::parse_digits;
use nix::unistd::{Uid, User};

use crate::client::Client;
use crate::slurm::refusal_text;

pub fn change(client: &Client, mut change: pb::ReservationChange) -> Result<(), Error> {
    let (name, action) = (change.name.clone(), change.action.clone());
    let failed = |text: String| {
        Error::Plain(match action {
            Some(Action::Create(_)) => format!("Error creating the reservation: {text}"),
            Some(Action::Update(_)) => {
                let first = text.lines().next().unwrap_or_default();
                format!("Error updating the reservation: {first}\nslurm_update error: {text}")
            }
            _ => format!("delete_reservation ReservationName={name}: {text}"),
        })
    };
    if let Some(Action::Create(request) | Action::Update(request)) = &mut change.action {
        request.users.iter_mut().try_for_each(name_users).map_err(|refusal| failed(refusal_text(&refusal)))?;
    }
    let outcome = client.change(Change::Reservation(change)).map_err(|error| failed(error.to_string()))?;
    if let Some(refusal) = outcome.refusal {
        return Err(failed(super::administrative_refusal(refusal)));
    }
    match action {
        Some(Action::Create(_)) => println!("Reservation created: {}", outcome.reservation),
        Some(Action::Update(_)) => println!("Reservation updated."),
        _ => {}
    }
    Ok(())
}

/// Turns numbers into names, and refuses those that are nobody's. A user who is gone can still be removed.
fn name_users(change: &mut pb::NamesChange) -> Result<(), pb::Refusal> {
    let named = |entry: &str| {
        let (sign, name) = entry.split_at(usize::from(entry.starts_with('-')));
        let by_number = || User::from_uid(Uid::from_raw(parse_digits(name)?)).ok()?;
        Some(format!("{sign}{}", User::from_name(name).ok().flatten().or_else(by_number)?.name))
    };
    for entry in change.replace.iter_mut().flat_map(|list| &mut list.names).chain(&mut change.add) {
        *entry = named(entry).ok_or_else(|| Cause::NotOwner.because(format!("there is no user {entry}")))?;
    }
    for entry in &mut change.remove {
        *entry = named(entry).unwrap_or_else(|| entry.clone());
    }
    Ok(())
}
