//! Users and groups as this host knows them. Each call may wait on a directory service.

use std::ffi::CString;

use muster_proto::pb;
use nix::unistd::{Gid, Group, User, getgrouplist};

pub struct Account {
    /// None for a uid without a passwd entry.
    pub entry: Option<User>,
    /// Includes the group that the account was looked up with.
    pub groups: Vec<Gid>,
}

impl Account {
    pub fn look_up(uid: u32, gid: u32) -> nix::Result<Self> {
        let entry = User::from_uid(uid.into())?;
        let groups = match entry.as_ref().and_then(|user| CString::new(user.name.as_str()).ok()) {
            Some(name) => getgrouplist(&name, gid.into())?,
            None => vec![gid.into()],
        };
        Ok(Self { entry, groups })
    }
}

/// A user or group without a name goes by its number.
pub fn caller(uid: u32, gid: u32) -> nix::Result<pb::Caller> {
    let group_name = |gid: Gid| Ok(Group::from_gid(gid)?.map_or_else(|| gid.to_string(), |group| group.name));
    let account = Account::look_up(uid, gid)?;
    let name = account.entry.map_or_else(|| uid.to_string(), |user| user.name);
    Ok(pb::Caller {
        user: Some(pb::User { uid, gid, name, group: group_name(gid.into())? }),
        groups: account.groups.into_iter().map(group_name).collect::<nix::Result<_>>()?,
        via_node: None,
    })
}
