//! Users and groups as this host knows them. Each call may wait on a directory service.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;

use muster_proto::pb;
use nix::unistd::{Gid, Group, User, getgrouplist};

struct Account {
    /// None for a uid without a passwd entry.
    entry: Option<User>,
    /// Includes the group that the account was looked up with.
    groups: Vec<Gid>,
}

impl Account {
    fn look_up(uid: u32, gid: u32) -> nix::Result<Self> {
        let entry = User::from_uid(uid.into())?;
        let groups = match entry.as_ref().and_then(|user| CString::new(user.name.as_str()).ok()) {
            Some(name) => getgrouplist(&name, gid.into())?,
            None => vec![gid.into()],
        };
        Ok(Self { entry, groups })
    }
}

/// A job's owner. The home and the shell are empty for a uid without a passwd entry.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Owner {
    #[prost(uint32, repeated, tag = 1)]
    pub groups: Vec<u32>,
    #[prost(bytes = "vec", tag = 2)]
    pub home: Vec<u8>,
    #[prost(bytes = "vec", tag = 3)]
    pub shell: Vec<u8>,
}

impl Owner {
    /// A directory that is down often answers that there is no such user. So that is a failure too, if
    /// the submitting host knew the user by name.
    pub fn look_up(user: &pb::User) -> Result<Self, String> {
        let account = Account::look_up(user.uid, user.gid).map_err(|errno| errno.desc())?;
        let groups = account.groups.into_iter().map(Gid::as_raw).collect();
        match account.entry {
            Some(entry) => Ok(Self {
                groups,
                home: entry.dir.into_os_string().into_vec(),
                shell: entry.shell.into_os_string().into_vec(),
            }),
            None if user.name == user.uid.to_string() => Ok(Self { groups, ..Self::default() }),
            None => Err("this node knows no such user".into()),
        }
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

pub fn caller_named(name: &str) -> nix::Result<Option<pb::Caller>> {
    User::from_name(name)?.map(|user| caller(user.uid.as_raw(), user.gid.as_raw())).transpose()
}
